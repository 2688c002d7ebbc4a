format: 1
name: h100
title: NVIDIA H100 SXM GPU
model: dense
note: >-
  A floor: dense fp32 work at peak speed and the power limit. Launch overhead is not published, and
  at small batches real energy can be hundreds of times higher.
peak: true
speed:
  macs:
    value: 33.45 TMAC/s  # 66.9 TFLOP/s
    grade: vendor
    source: datasheet
  memory:
    value: 3.35 TB/s
    grade: vendor
    source: datasheet
power:
  busy:
    value: 700 W
    grade: vendor
    source: datasheet
  idle:
    value: 69 W
    range: [67 W, 71 W]
    grade: measured
    source: idle
limits:
  bits: 32
  batch: 1
  memory: 80 GB
  grade: vendor
  source: datasheet
sources:
  datasheet: >-
    NVIDIA's datasheet, quoted from secondary sources
  idle: >-
    Public nvidia-smi logs; the middle of their range
