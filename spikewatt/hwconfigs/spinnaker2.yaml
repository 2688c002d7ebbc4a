format: 1
name: spinnaker2
title: SpiNNaker2
model: cores
note: >-
  Energies are the middle of ranges measured on an 8-core test chip. An overloaded core misses its
  deadline; here its step takes longer.
energy:
  synop:
    value: 0.23 nJ
    range: [0.20 nJ, 0.26 nJ]
    grade: derived
    source: hoeppner
  neuron_update:
    value: 1.7 nJ
    range: [1.5 nJ, 1.9 nJ]
    grade: derived
    source: hoeppner
time:
  synop:
    value: 83.3 ns  # 12 M a second on each core, at 300 MHz
    grade: derived
    source: scholze
power:
  static:
    value: 235 mW  # asleep at 0.5 V; from cores off to asleep at 0.8 V
    range: [75 mW, 565 mW]
    grade: measured
    source: scholze
limits:
  cores: 148
  tiles: true
  neurons_per_core: 256
  synapse_memory: 68 KiB
  bits_per_synapse: 16
  grade: vendor
  source: workshop
sources:
  hoeppner: >-
    Höppner et al., arXiv 2103.08392, Table I, quoted from a secondary source
  scholze: >-
    Scholze et al., arXiv 2607.24396, quoted from a secondary source
  workshop: >-
    The knowledge base of aihpi/workshop-spinnaker2
