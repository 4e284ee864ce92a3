"""The description of preprocessing, and what every frame must become."""
