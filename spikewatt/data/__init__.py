"""Samples: arrays, event files, data sets, binning, encodings and a simulated event camera."""
