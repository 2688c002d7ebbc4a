format: 1
name: xylo
title: SynSense Xylo Audio 2
model: cores
note: >-
  No energy per operation is published, so it gives a fit verdict alone. Its neurons reset by
  subtraction, and decay by bit shifts.
power:
  static:
    value: 219 µW
    grade: measured
    source: bos
limits:
  cores: 1
  neurons_per_core: 1008
  inputs: 16
  hidden: 1000
  outputs: 8
  fan_out: 64
  weight_bits: 8
  neuron_kinds: [lif, cuba-lif, li]
  layer_kinds: [linear, one-to-one]
  grade: vendor
  source: rockpool
sources:
  bos: >-
    arXiv 2208.12991, quoted from a secondary source
  rockpool: >-
    docs/devices/xylo-overview.ipynb in synsense/rockpool
