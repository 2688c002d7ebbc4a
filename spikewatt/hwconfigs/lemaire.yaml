format: 1
name: lemaire
title: 45 nm arithmetic and memory
model: lemaire
note: >-
  Lemaire et al. 2022 (arXiv 2210.13107): int32 operations, addressing, and SRAM accesses priced by
  the size of each layer's buffers. It describes no product.
energy:
  add:
    value: 0.1 pJ
    grade: pre-silicon
    source: horowitz
  multiply:
    value: 3.1 pJ
    grade: pre-silicon
    source: horowitz
  access_8kib:
    value: 10 pJ
    grade: pre-silicon
    source: horowitz
  access_32kib:
    value: 20 pJ
    grade: pre-silicon
    source: horowitz
  access_1mib:
    value: 100 pJ
    grade: pre-silicon
    source: horowitz
sources:
  horowitz: >-
    Horowitz, ISSCC 2014, 45 nm at 0.9 V; quoted from secondary sources
