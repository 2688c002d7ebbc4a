format: 1
name: speck
title: SynSense Speck
model: layer-cores
note: >-
  No energy per operation is published, so it gives a fit verdict alone. Each core holds one
  convolution, its neurons and a sum pool.
power:
  static:
    value: 419 µW  # logic and RAM, without I/O and the sensor
    grade: measured
    source: notebook
limits:
  cores:
    - {count: 3, kernel_entries: 16 Ki, neuron_entries: 64 Ki}
    - {count: 2, kernel_entries: 32 Ki, neuron_entries: 32 Ki}
    - {count: 2, kernel_entries: 64 Ki, neuron_entries: 16 Ki}
    - {count: 2, kernel_entries: 16 Ki, neuron_entries: 16 Ki}
  input_extent: 128
  output_extent: 64
  channels: 1024
  kernel: 16
  strides: [1, 2, 4, 8]
  padding: 7
  pooling: [1, 2, 4]
  destinations: 2
  weight_bits: 8
  neuron_kinds: [if]
  layer_kinds: [conv, linear, sum-pool]
  grade: vendor
  source: sinabs
sources:
  notebook: >-
    docs/speck/notebooks/power_monitoring.ipynb in synsense/sinabs, on a Speck 2f kit
  sinabs: >-
    docs/speck and sinabs/backend/dynapcnn in synsense/sinabs
