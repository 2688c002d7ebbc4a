format: 1
name: stm32u575
title: STM32U575 microcontroller
model: dense
note: >-
  Dense int8 work, as power times time. Its power was measured as a whole, so none of it is shown as
  static.
speed:
  macs:
    value: 59.5 MMAC/s
    range: [55 MMAC/s, 90 MMAC/s]
    grade: derived
    source: mlperf
power:
  busy:
    value: 25.5 mW
    range: [25 mW, 26 mW]
    grade: derived
    source: mlperf
limits:
  bits: 8
  memory: 768 KiB
  weight_memory: 2 MiB
  grade: vendor
  source: mlperf
sources:
  mlperf: >-
    MLPerf Tiny 1.0 (mlcommons/tiny_results_v1.0), four networks in int8 at batch 1. Power is the
    middle of their range; the speed gives the energy of DS-CNN at that power
