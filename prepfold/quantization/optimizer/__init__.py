"""Steps from a graph and a quantization plan to better ones, and the search that chooses among them."""
