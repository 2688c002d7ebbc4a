format: 1
name: loihi1
title: Intel Loihi 1
model: cores
note: >-
  Energies and times are from circuit simulation. Synapse memory counts weights alone, so Intel's
  compiler may use more cores.
energy:
  synop:
    value: 23.6 pJ
    range: [23.6 pJ, 35.5 pJ]
    grade: pre-silicon
    source: davies
  neuron_update:
    value: 52 pJ  # an inactive neuron
    range: [51.2 pJ, 81 pJ]
    grade: pre-silicon
    source: davies
  spike:
    value: 29 pJ  # an active one costs 81 in place of 52
    range: [29 pJ, 69.3 pJ]
    grade: derived
    source: davies
  message:
    value: 1.7 pJ  # to one core; hops between tiles are not counted
    range: [1.7 pJ, 111 pJ]
    grade: pre-silicon
    source: davies
time:
  synop:
    value: 3.5 ns
    range: [3.1 ns, 4.7 ns]
    grade: pre-silicon
    source: davies
  neuron_update:
    value: 5.3 ns
    range: [5.3 ns, 9.7 ns]
    grade: pre-silicon
    source: davies
  spike:
    value: 3.1 ns  # an active neuron takes 8.4 in place of 5.3
    range: [3.1 ns, 30 ns]
    grade: derived
    source: davies
  barrier:
    value: 465 ns  # for 32 tiles
    range: [113 ns, 1.8 µs]
    grade: pre-silicon
    source: davies
power:
  static:
    value: 104 mW
    range: [29 mW, 104 mW]
    grade: measured
    source: frady
limits:
  cores: 128
  tiles: true
  neurons_per_core: 1024
  axons_per_core: 4096
  synapse_memory: 128 KiB
  weight_bits: 9
  shares_kernels: true
  neuron_kinds: [if, lif, cuba-lif, li, loihi-lif, loihi-cuba, threshold]
  grade: vendor
  source: davies
sources:
  davies: >-
    Davies et al., IEEE Micro 38(1), 2018, Table 2, quoted from secondary sources. Ranges reach to
    SANA-FE's fit on silicon (arch/loihi.yaml; Boyle et al., IEEE TCAD 44, 2025)
  frady: >-
    Frady et al., arXiv 2004.12691, Table 1 (3.34 W for 32 chips), quoted from a secondary source.
    The low end is a Wolf Mountain board at idle (Blouw et al., abr/power_benchmarks)
