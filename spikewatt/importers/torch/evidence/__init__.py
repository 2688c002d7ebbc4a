"""Reads neurons, spikes and time from the structure of a trace."""
