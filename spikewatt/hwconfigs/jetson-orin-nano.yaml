format: 1
name: jetson-orin-nano
title: NVIDIA Jetson Orin Nano
model: dense
note: >-
  The 8 GB module.
  A floor: dense fp16 work at peak speed and the power limit. Launch overhead is not published, and
  at small batches real energy can be hundreds of times higher.
peak: true
speed:
  macs:
    value: 5 TMAC/s  # 10 TFLOP/s
    grade: vendor
    source: datasheet
  memory:
    value: 68 GB/s
    grade: vendor
    source: datasheet
power:
  busy:
    value: 15 W
    grade: vendor
    source: datasheet
  idle:
    value: 5 W
    range: [4 W, 6 W]
    grade: measured
    source: idle
limits:
  bits: 16
  batch: 1
  memory: 8 GB
  grade: vendor
  source: datasheet
sources:
  datasheet: >-
    NVIDIA's datasheet, quoted from secondary sources
  idle: >-
    Users' reports and arXiv 2409.16808; the middle of their range
