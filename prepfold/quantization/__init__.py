"""The one int8 model: `layers` says what is rounded, `statistics` measures ranges, and `simulator` runs it."""
