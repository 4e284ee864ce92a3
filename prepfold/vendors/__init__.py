"""What is particular to one vendor's tools."""
