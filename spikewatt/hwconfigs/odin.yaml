format: 1
name: odin
title: ODIN
model: cores
note: >-
  One core at 0.55 V. Its crossbar is charged for every synapse of a spike, zero or not, and that
  price covers the neurons too.
energy:
  synop:
    value: 8.43 pJ
    grade: measured
    source: frenkel
  cycle:
    value: 1.78 pJ  # 1.78 µW for each MHz
    grade: measured
    source: frenkel
time:
  synop:
    value: 26.667 ns  # two cycles; change it with the clock
    grade: derived
    source: frenkel
  clock:
    value: 75 MHz
    grade: measured
    source: frenkel
power:
  static:
    value: 27.3 µW
    grade: measured
    source: frenkel
limits:
  cores: 1
  neurons_per_core: 256
  axons_per_core: 256
  weight_bits: 3
  skips_zero_weights: false
  neuron_kinds: [if, lif, threshold]
  grade: vendor
  source: repository
sources:
  frenkel: >-
    Frenkel et al., IEEE TBioCAS 13(1), Eq. 2 and Fig. 8b, quoted from a secondary source
  repository: >-
    The documentation of ChFrenkel/ODIN
