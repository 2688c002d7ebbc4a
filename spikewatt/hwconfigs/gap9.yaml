format: 1
name: gap9
title: GAP9 edge NPU
model: dense
note: >-
  Dense int8 work, as power times time. Its power was measured as a whole, so none of it is shown as
  static.
speed:
  macs:
    value: 3.44 GMAC/s
    range: [1 GMAC/s, 13 GMAC/s]
    grade: derived
    source: mlperf
power:
  busy:
    value: 24 mW
    range: [19 mW, 29 mW]
    grade: derived
    source: mlperf
limits:
  bits: 8
  memory: 1.5 MiB
  weight_memory: 2 MiB
  grade: vendor
  source: mlperf
sources:
  mlperf: >-
    MLPerf Tiny 1.0 (mlcommons/tiny_results_v1.0), four networks in int8 at batch 1. Power is the
    middle of their range; the speed gives the energy of DS-CNN at that power
