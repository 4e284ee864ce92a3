"""What audit and convert say about a model on a target."""
