format: 1
name: horowitz45-int8
title: 45 nm int8 arithmetic
model: arithmetic
note: >-
  The same in 8-bit integers. It describes no product, and assumes that the network survives
  quantising.
energy:
  ac:
    value: 0.03 pJ
    grade: pre-silicon
    source: horowitz
  mac:
    value: 0.23 pJ  # 0.03 to add and 0.2 to multiply
    grade: derived
    source: horowitz
sources:
  horowitz: >-
    Horowitz, ISSCC 2014, 45 nm at 0.9 V; quoted from secondary sources
