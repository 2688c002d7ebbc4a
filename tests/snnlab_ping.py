"""The bank's network in snnlab, the authors' own simulator, with the constants of their bank."""

import torch
from snnlab import lang, sim
from snnlab.lang import ms

NAMES = {"W_ff.0": "in_e.weight", "W_ff.1": "e_out.weight", "W_ei.1": "e_i.weight", "W_ie.1": "i_e.weight"}


def executor(weights, dt=0.1, tau_gaba=6, damping=1000, counts=False, record=False, compile_mode=None):
    net, (inputs, excitatory) = lang.Network("ping", dt=dt * ms), weights["W_ff.0"].shape
    x = net.input("x", shape=("time", "batch", inputs), signal_type="spikes", unit="spike")
    e, i = (
        net.population(
            name,
            size=size,
            neuron=lang.COBA_LIF(
                tau_mem=c / leak * ms,
                capacitance_nf=c,
                leak_us=leak,
                refractory=hold * ms,
                voltage_grad_dampen=damping,
            ),
        )
        for name, size, c, leak, hold in (
            ("E", excitatory, 1, 0.05, 1.2),
            ("I", len(weights["W_ie.1"]), 0.5, 0.1, 0.6),
        )
    )
    cell = lang.LeakyIntegrator(
        tau=2 * ms, soft_reset_threshold=1.0, surrogate_slope=1.0, initial_voltage=0.0
    )
    out = net.population("out", size=weights["W_ff.1"].shape[1], neuron=cell, spiking=counts)
    late = {"connection": "recurrent", "delay": dt * ms}
    net.connect(x, e.excitatory, name="in_e", synapse=lang.AMPA(tau=2 * ms))
    net.connect(e.spikes, i.excitatory, name="e_i", synapse=lang.AMPA(tau=2 * ms), **late)
    net.connect(i.spikes, e.inhibitory, name="i_e", synapse=lang.GABA(tau=tau_gaba * ms), **late)
    net.connect(e.spikes, out.excitatory, name="e_out", synapse=lang.LeakyIntegrator(tau=2 * ms))
    read, how = (out.spikes, "sum") if counts else (out.pre_reset_voltage, "mean")
    net.output("logits", lang.reduce(read, operation=how, over="time", name="scores"))
    for name, cells in {"e": e, "i": i}.items() if record else ():
        net.output(f"{name}_spikes", cells.spikes)
    plan = sim.plan_graph(lang.compile(net, refractory_timing="legacy_coba").graph)
    made = sim.GraphExecutor(
        plan, trainable_parameters=list(NAMES.values()), surrogate_slope=1.0, compile_mode=compile_mode
    )
    with torch.no_grad():
        for key, name in NAMES.items():
            made.parameter_map()[name].copy_(weights[key])
    return made


def run(made, x):
    """`x` is [steps, batch, inputs]."""
    return made(
        {"x": x},
        diagnostics=False,
        retain_parameters=False,
        retain_final_state=False,
        retain_runtime_state=False,
    ).outputs
