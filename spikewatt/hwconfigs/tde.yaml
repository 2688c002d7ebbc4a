format: 1
name: tde
title: TDE mixed-signal array
model: units
note: >-
  Time-difference encoders of the cognigr1 chip, each drawing a fixed power. Readout and routing are
  not included.
kind: tde
power:
  unit:
    value: 914 pW
    grade: vendor
    source: greatorex
sources:
  greatorex: >-
    Greatorex et al., arXiv 2501.11554, quoted from a review of version 1
