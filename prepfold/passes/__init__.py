"""The passes. `pipeline` puts them in order, and `manager` runs them."""
