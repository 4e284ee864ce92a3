"""A Resize as sampling matrices, the ways to compute those with other ops, and the choice between them."""
