"""The formulas of search, planning and world models."""
