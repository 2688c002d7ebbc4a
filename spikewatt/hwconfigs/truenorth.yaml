format: 1
name: truenorth
title: IBM TrueNorth
model: cores
note: >-
  The energy of one more synaptic event, on top of static power. The fit covers neurons and routing
  too. A neuron has four weight values. It also sends to a single core, and the copies
  that a wider fan-out needs are not counted.
energy:
  synop:
    value: 2.3 pJ
    grade: fitted
    source: akopyan
time:
  tick:
    value: 1 ms
    grade: vendor
    source: merolla
power:
  static:
    value: 64.4 mW  # at 0.8 V; the low end is at 0.70 V
    range: [42 mW, 64.4 mW]
    grade: fitted
    source: akopyan
limits:
  cores: 4096
  tiles: true
  neurons_per_core: 256
  axons_per_core: 256
  weight_bits: 2
  neuron_kinds: [if, lif, threshold]
  grade: vendor
  source: merolla
sources:
  akopyan: >-
    A fit by dyigitpolat/mimarsinan to Akopyan et al., IEEE TCAD 34(10), Fig. 17
  merolla: >-
    Merolla et al., Science 345, 2014, quoted from secondary sources
