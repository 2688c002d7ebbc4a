format: 1
name: loihi2
title: Intel Loihi 2 (estimate)
model: cores
note: >-
  An estimate: Intel publishes no energy per operation for Loihi 2, so these are Loihi 1's. The one
  public Loihi 2 run that can be reproduced informed that choice.
energy:
  synop:
    value: 23.6 pJ
    range: [23.6 pJ, 35.5 pJ]
    grade: assumed
    source: davies
  graded_synop:
    value: 23.6 pJ
    range: [23.6 pJ, 35.5 pJ]
    grade: assumed
    source: graded
  neuron_update:
    value: 52 pJ  # an inactive neuron
    range: [51.2 pJ, 81 pJ]
    grade: assumed
    source: davies
  spike:
    value: 29 pJ  # an active one costs 81 in place of 52
    range: [29 pJ, 69.3 pJ]
    grade: assumed
    source: davies
  message:
    value: 1.7 pJ  # to one core; hops between tiles are not counted
    range: [1.7 pJ, 111 pJ]
    grade: assumed
    source: davies
time:
  synop:
    value: 0.62 ns
    range: [0.62 ns, 0.94 ns]
    grade: derived
    source: scaled
  neuron_update:
    value: 4.85 ns
    grade: derived
    source: scaled
  spike:
    value: 3 ns
    grade: derived
    source: scaled
  barrier:
    value: 200 ns  # the shortest step across the chip
    grade: vendor
    source: brief
power:
  static:
    value: 232 mW
    range: [170 mW, 380 mW]
    grade: measured
    source: notebooks
limits:
  cores: 128
  tiles: true
  neurons_per_core: 8192
  synapse_memory: 128 KiB
  weight_bits: 8
  shares_kernels: true
  grade: vendor
  source: brief
sources:
  davies: >-
    Loihi 1, unchanged: Davies et al., IEEE Micro 38(1), 2018, Table 2, quoted from secondary
    sources. Ranges reach to SANA-FE's fit on silicon (arch/loihi.yaml; Boyle et al., IEEE TCAD 44,
    2025)
  graded: >-
    Not published. Taken to be one synaptic operation
  scaled: >-
    SANA-FE's Loihi 1 times, divided by the speed-ups in Intel's brief (synapse 5, neuron 2, spike
    10)
  brief: >-
    Intel's Loihi 2 technology brief, 2021, quoted from secondary sources
  notebooks: >-
    The PilotNet benchmark notebooks of lava-nc/lava-dl; the range covers 12 runs
