format: 1
name: a10g
title: NVIDIA A10G GPU
model: dense
note: >-
  A floor: dense fp32 work at peak speed and the power limit. Launch overhead is not published, and
  at small batches real energy can be hundreds of times higher.
peak: true
speed:
  macs:
    value: 17.5 TMAC/s  # 35 TFLOP/s
    grade: vendor
    source: datasheet
  memory:
    value: 600 GB/s
    grade: vendor
    source: datasheet
power:
  busy:
    value: 300 W
    grade: vendor
    source: datasheet
  idle:
    value: 60 W
    range: [8 W, 60 W]
    grade: measured
    source: idle
limits:
  bits: 32
  batch: 1
  memory: 24 GB
  grade: vendor
  source: datasheet
sources:
  datasheet: >-
    NVIDIA's datasheet, quoted from secondary sources
  idle: >-
    Public nvidia-smi logs: about 60 W in state P0, and 8 to 10 W in P8
