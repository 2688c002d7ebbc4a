"""Ratios against peers, each measured in one run. docs/performance.md has the commands."""
