"""Counts → energy: the papers' accounting, chip models, mapping and the gap between them."""
