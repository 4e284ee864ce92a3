"""One module for each command: the functions that the package exports."""
