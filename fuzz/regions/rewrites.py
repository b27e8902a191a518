"""Tells which of a model's nodes came through ORT's optimizers as they were."""

import numpy as np
import onnx

from ortfuzz.fuzz.regions.graph import Graph
from ortfuzz.generators.protos import domain_of, opsets
from ortfuzz.generators.signature import schema


def unchanged_values(original: Graph, saved: Graph) -> set[str]:
    """Those that the same operator writes, with the same attributes, from the same values and weights."""
    unchanged, versions = set[str](), opsets(original.case.model)

    def same_input(old: str, new: str) -> bool:
        if old in original.weights and new in saved.weights:
            first, second = original.weight(old), saved.weight(new)
            return first.dtype == second.dtype and np.array_equal(first, second)
        return old == new and old not in original.weights and new not in saved.weights

    for new in saved.nodes:
        if new.output and new.output[0] in original.producers:
            old = original.nodes[original.producers[new.output[0]]]
            if _same_call(old, new, versions) and all(map(same_input, old.input, new.input)):
                unchanged.update(new.output)
    return unchanged


def _same_call(old: onnx.NodeProto, new: onnx.NodeProto, versions: dict[str, int]) -> bool:
    forms = [(each.op_type, domain_of(each), len(each.input), list(each.output)) for each in (old, new)]
    if forms[0] != forms[1] or any(each not in new.attribute for each in old.attribute):
        return False
    # ORT writes out the attributes that were left at their defaults.
    added = [each for each in new.attribute if each not in old.attribute]
    standard = schema(old.op_type, domain_of(old), versions.get(domain_of(old), 1)) if added else None
    defaults = [each.default_value for each in standard.attributes.values()] if standard else []
    return all(each in defaults for each in added)
