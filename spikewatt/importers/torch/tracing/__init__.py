"""Runs a private copy of a module, and records its operations. Nothing here interprets them."""
