"""Element types, rounding and conversions, as pure functions on NumPy arrays."""
