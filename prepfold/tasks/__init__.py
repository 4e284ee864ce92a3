"""What a model's outputs mean, and how much of that a chip keeps."""
