"""The built-in networks, and our checkpoint format."""
