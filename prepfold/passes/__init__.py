"""The rewrites, one module each. `pipeline` puts them in order."""
