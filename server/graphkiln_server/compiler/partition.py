"""Cutting a graph into the parts that are compiled and run as one."""

from __future__ import annotations

import itertools
from collections import defaultdict

from graphkiln.graph import Graph, Op, Partition
from graphkiln.types import Policy

from ..ops import find_schema
from ..ops.onednn.rules import Kind
from .structure import Structure, analyze, can_run, reads

_ids = itertools.count()


def _is_supported(op: Op) -> bool:
    """A partition's caller sizes its buffers from the compile, so no shape may wait for an input's values."""
    return not schema.is_shaped_by_data(op) if isinstance(schema := find_schema(op.kind), Kind) else can_run(op.kind)


def partition(graph: Graph, policy: Policy) -> list[Partition]:
    """In an order that can be run as it is."""
    structure = analyze(graph)
    groups = _largest_groups(structure) if policy is Policy.fusion else [[op] for op in structure.ops]
    group_of = {op.id: number for number, group in enumerate(groups) for op in group}
    readers: defaultdict[int, set[int]] = defaultdict(set)
    for op in structure.ops:
        for tensor in reads(op):
            readers[tensor.id].add(group_of[op.id])
    wanted = set(structure.outputs)

    def describe(number: int, group: list[Op]) -> Partition:
        made = {tensor.id: tensor for op in group for tensor in filter(None, op.outputs)}
        read = {tensor.id: tensor for op in group for tensor in reads(op) if tensor.id not in made}
        leaving = [tensor for tensor in made.values() if tensor.id in wanted or readers[tensor.id] - {number}]
        op_ids = tuple(op.id for op in group)
        return Partition(next(_ids), op_ids, _is_supported(group[0]), tuple(read.values()), tuple(leaving), graph)

    return [describe(number, group) for number, group in enumerate(groups)]


def _largest_groups(structure: Structure) -> list[list[Op]]:
    """Supported ops share a group when they touch one tensor and wait for equally many unsupported ops.

    No path between two such ops can then leave the group and come back.
    """
    supported = {op.id: _is_supported(op) for op in structure.ops}
    rounds: dict[int, int] = {}
    parents = {op.id: op.id for op in structure.ops}
    first_to_touch: dict[tuple[int, int], int] = {}

    def root(number: int) -> int:
        while parents[number] != number:
            parents[number] = number = parents[parents[number]]
        return number

    for op in structure.ops:
        sources = [structure.producers[t.id].id for t in reads(op) if t.id in structure.producers]
        rounds[op.id] = max((rounds[source] + (not supported[source]) for source in sources), default=0)
        for tensor in filter(None, (*reads(op), *op.outputs)) if supported[op.id] else ():
            parents[root(op.id)] = root(first_to_touch.setdefault((tensor.id, rounds[op.id]), op.id))

    groups: defaultdict[int, list[Op]] = defaultdict(list)
    for op in structure.ops:
        groups[root(op.id)].append(op)
    return sorted(groups.values(), key=lambda group: (rounds[group[0].id], not supported[group[0].id]))
