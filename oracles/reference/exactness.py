"""Finds the values whose last bits a correct session may lose. In all others, a tie has one right outcome."""

import onnx

from ortfuzz.generators.operators import entry_for
from ortfuzz.generators.protos import domain_of, reads, subgraphs


def inexact_reads(graph: onnx.GraphProto) -> set[str]:
    """The names that are read by inexact arithmetic, directly or through nodes that are exact in all their inputs."""
    names: set[str] = set()
    for node in reversed(graph.node):
        entry = entry_for(domain_of(node), node.op_type)
        for subgraph in subgraphs(node):
            names |= inexact_reads(subgraph)
        if entry is None or subgraphs(node) or (entry.exact is True and not names.isdisjoint(node.output)):
            names.update(reads(node))
        else:
            names.update(name for slot, name in enumerate(node.input) if not entry.is_exact(slot))
    return names
