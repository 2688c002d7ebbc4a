"""Rolls a trace up into the graph of one step, and checks the graph against the module."""
