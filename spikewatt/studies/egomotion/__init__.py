"""Yaw rate from an event camera, through time-difference encoders."""
