"""Node types, shapes and passes. NumPy only."""
