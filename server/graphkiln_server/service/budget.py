"""The limits on a graph that can be checked before it is decoded."""

from __future__ import annotations

from graphkiln.v1 import graph_pb2

from ..runtime.limits import Limits


def check_graph(graph: graph_pb2.Graph, limits: Limits) -> None:
    level, count, depth = [graph], 0, 0
    while level:
        count += sum(len(each.ops) for each in level)
        limits.check("graph_ops", count, "the ops in this graph")
        limits.check("graph_nesting", depth, "the depth of nested graphs")
        attributes = (value for each in level for op in each.ops for value in op.attributes.values())
        level, depth = [value.graph for value in attributes if value.HasField("graph")], depth + 1
