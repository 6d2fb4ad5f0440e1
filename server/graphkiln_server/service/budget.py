"""The limits on a graph that can be checked before it is decoded."""

from __future__ import annotations

from graphkiln.v1 import graph_pb2

from ..runtime.limits import Limits


def check_graph(graph: graph_pb2.Graph, limits: Limits) -> None:
    level, ops, ports, depth = [graph], 0, 0, 0
    while level:
        ops += sum(len(each.ops) for each in level)
        limits.check("graph_ops", ops, "the ops in this graph")
        ports += sum(len(each.inputs) + len(each.outputs) + len(each.constants) for each in level)
        ports += sum(len(op.inputs) + len(op.outputs) + len(op.attributes) for each in level for op in each.ops)
        limits.check("graph_ports", ports, "the ports, attributes and constants in this graph")
        limits.check("graph_nesting", depth, "the depth of nested graphs")
        attributes = (value for each in level for op in each.ops for value in op.attributes.values())
        level, depth = [value.graph for value in attributes if value.HasField("graph")], depth + 1
