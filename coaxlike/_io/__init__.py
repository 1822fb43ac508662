"""Files: atomic writes, large arrays in blocks, and dumps."""
