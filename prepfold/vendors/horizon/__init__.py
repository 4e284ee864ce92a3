"""The yaml of Horizon's hb_mapper and hb_compile, whose input node computes `(x - mean) * scale`."""
