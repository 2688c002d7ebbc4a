"""Runs a torch module once, and records what it does to a sample."""
