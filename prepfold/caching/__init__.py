"""The cache: `keys` names work by all that it depends on, `packing` turns results into data, and `store` keeps them."""
