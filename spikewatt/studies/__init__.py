"""Training, and the studies that run on the rest of the package."""
