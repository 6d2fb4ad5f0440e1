"""Calculate how evenly the models' steps divide among a large team. Nothing is run, so any machine will do.

A step takes as many rounds as its busiest thread has units. Its work is what it would take a core with the rates
below. Units are taken to be equal, and what they repeat or wait for is not counted, so this is an upper bound.
"""

import argparse
import collections
import hashlib
import math

from page import Table
from workloads import add_model_options, chosen_models

import graphkiln as gk
from graphkiln.wire import SMALL_CONSTANT_BYTES
from graphkiln_kernels.cpu.kernel import TEAM_SIZE
from graphkiln_kernels.cpu.target import TARGETS
from graphkiln_kernels.ir import costs, sizes
from graphkiln_kernels.ir.calls import call_for
from graphkiln_kernels.ir.tensors import Computed
from graphkiln_server.compiler.cpu import CpuBackend
from graphkiln_server.compiler.job import Bound, Request
from graphkiln_server.compiler.pipeline import compile_request

OPERATIONS_A_SECOND, BYTES_A_SECOND = 100e9, 20e9


def bound(array):
    data = array.tobytes()
    known = data if len(data) <= SMALL_CONSTANT_BYTES else None
    return Bound(gk.DataType.of(array.dtype), array.shape, hashlib.sha256(data).digest(), known)


def compiled(graph, target):
    """The plan, and the tensor that each kernel computes."""
    programs, constants = [], {port: bound(array) for port, array in graph.constants.items()}
    request = Request(graph, constants, {})
    plan = compile_request(request, CpuBackend(target), lambda _, program: programs.append(program)).plan
    return plan, {call_for(tensor).name: tensor for tensor in programs[-1].tensors if isinstance(tensor, Computed)}


def steps(plan, tensors, values):
    """For each: its name, its units, and its work in seconds."""
    main = plan.main
    first_size_slot = main.port_count + len(main.constants) + len(main.buffers)
    for step in main.steps:
        tensor = tensors[step.kernel]
        amounts = main.sizes[step.units - first_size_slot], costs.operations(tensor), costs.traffic(tensor)
        units, operations, traffic, *shape = (sizes.evaluate(size, values) for size in (*amounts, *tensor.shape))
        yield f"{type(tensor).__name__} {shape}", units, max(operations / OPERATIONS_A_SECOND, traffic / BYTES_A_SECOND)


def efficiency(steps, team):
    """Also names the step that loses most."""
    work, losses = 0, collections.Counter()
    for name, units, seconds in steps:
        work += seconds
        losses[f"{name} in {units} units"] += seconds * (team * math.ceil(units / team) / units - 1)
    total = work + losses.total()
    return f"{work / total:.0%}", "; ".join(f"{name}, {loss / total:.0%}" for name, loss in losses.most_common(2))


def main():
    targets = {target.name: target for target in TARGETS}
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_options(parser)
    parser.add_argument("--team", type=int, default=64)
    parser.add_argument("--target", choices=targets, default="avx512-vnni")
    options = parser.parse_args()
    table = Table(["Model", "Size"], ["Efficiency", "The largest losses"])
    for name, model in chosen_models(options).items():
        plan, tensors = compiled(graph := gk.load(model.make_file()), targets[options.target])
        names = {port.id: port.key for port in graph.inputs}
        for size, make_feed in model.feeds.items():
            feed, values = make_feed(), {TEAM_SIZE: options.team}
            for port in plan.inputs:
                pairs = zip(port.shape, feed[names[port.id]].shape, strict=True)
                values |= {symbol: extent for symbol, extent in pairs if isinstance(symbol, sizes.Symbol)}
            table.add(name, size, *efficiency(steps(plan, tensors, values), options.team))


if __name__ == "__main__":
    main()
