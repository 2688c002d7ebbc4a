format: 1
name: horowitz45
title: 45 nm fp32 arithmetic
model: arithmetic
note: >-
  The prices that papers use, on the real operations. It describes no product, and leaves out
  memory, neurons, routing and static power.
energy:
  ac:
    value: 0.9 pJ
    grade: pre-silicon
    source: horowitz
  mac:
    value: 4.6 pJ  # 0.9 to add and 3.7 to multiply
    grade: derived
    source: horowitz
sources:
  horowitz: >-
    Horowitz, ISSCC 2014, 45 nm at 0.9 V; quoted from secondary sources
