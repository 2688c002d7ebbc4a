# The COBA/PING bank. Its design and figures are those of eoinmurray/pinglab, experiment 22.
# A condition's settings win over the preset's, those over its family's, and those over `settings`.
format: 1
seeds: [42, 43, 44]

settings:
  excitatory: 1024  # cells; a multiple of 16
  inhibitory: 256
  dt: 0.1  # ms
  t_ms: 200
  tau_ampa_ms: 2
  tau_gaba_ms: 6
  refractory_e_ms: 1.2
  refractory_i_ms: 0.6
  input_rates: [25]  # Hz for a white pixel; each image draws one of them
  readout_mode: mem-mean  # or spike-count
  loop: 1  # the first strength of E -> I -> E: 1 is PING, and 0 COBA
  train_loop: false
  input_weight: 0.9
  input_density: 0.05  # of the first input weights; the zeros train too
  output_mean: 1.12060546875
  output_sd: 0.8349609375
  damping: 1000  # divides the gradient through each change of voltage
  ceiling_hz: 0  # on E's mean rate; 0 is none
  ceiling_strength: 0.041
  images: 7000  # a tenth of them is held out for validation
  epochs: 50
  batch: 256
  learning_rate: 0.0004
  clip: 1  # the gradient's norm

presets:
  reduced:  # a minute or two for a model on one core, at full width
    dt: 0.6
    images: 7000
    epochs: 3
    batch: 64
    learning_rate: 0.001

families:
  - name: TR01
    title: Baseline
    settings: {images: 60000}
    conditions:
      - {name: coba, loop: 0, damping: 1}
      - {name: ping}
  - name: TR02
    title: Rate ceiling
    conditions:
      - {name: coba, loop: 0, damping: 1}
      - {name: coba-25hz, loop: 0, damping: 1, ceiling_hz: 25}
      - {name: coba-10hz, loop: 0, damping: 1, ceiling_hz: 10}
      - {name: coba-5hz, loop: 0, damping: 1, ceiling_hz: 5}
      - {name: coba-2.5hz, loop: 0, damping: 1, ceiling_hz: 2.5}
      - {name: coba-1hz, loop: 0, damping: 1, ceiling_hz: 1}
      - {name: ping}
      - {name: ping-25hz, ceiling_hz: 25}
      - {name: ping-10hz, ceiling_hz: 10}
      - {name: ping-5hz, ceiling_hz: 5}
      - {name: ping-2.5hz, ceiling_hz: 2.5}
      - {name: ping-1hz, ceiling_hz: 1}
  - name: TR03
    title: Inhibition
    conditions:
      - {name: gaba-4.5ms, tau_gaba_ms: 4.5}
      - {name: gaba-6ms, tau_gaba_ms: 6}
      - {name: gaba-9ms, tau_gaba_ms: 9}
      - {name: gaba-12ms, tau_gaba_ms: 12}
      - {name: gaba-18ms, tau_gaba_ms: 18}
      - {name: gaba-27ms, tau_gaba_ms: 27}
  - name: TR04
    title: Time step
    conditions:
      - {name: dt-0.05ms, dt: 0.05}
      - {name: dt-0.1ms, dt: 0.1}
      - {name: dt-0.2ms, dt: 0.2}
      - {name: dt-0.3ms, dt: 0.3}
      - {name: dt-0.6ms, dt: 0.6}
  - name: TR05
    title: Trainable loop
    conditions:
      - {name: fixed}
      - {name: from-1, loop: 1, train_loop: true}
      - {name: from-0, loop: 0, train_loop: true}
      - {name: from-0.1, loop: 0.1, train_loop: true}
  - name: TR06
    title: Input rate
    conditions:
      - name: mixed
        input_rates: [0.5, 0.75, 1, 1.5, 2, 3, 5, 7.5, 10, 15, 25]
        readout_mode: spike-count
        output_mean: 0.05
        output_sd: 0.04
  - name: TR07
    title: Input weight
    settings: {ceiling_hz: 1}
    conditions:
      - {name: w-0.05, input_weight: 0.05}
      - {name: w-0.1, input_weight: 0.1}
      - {name: w-0.3, input_weight: 0.3}
      - {name: w-0.9, input_weight: 0.9}
