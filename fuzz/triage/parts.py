"""Turns parts of a user's model into cases that fit in memory."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from ortfuzz.fuzz.external_data import byte_size, external_tensors
from ortfuzz.fuzz.reduce.surgery import Cutter
from ortfuzz.fuzz.reduce.values import Values
from ortfuzz.fuzz.triage.neighbourhoods import Neighbourhoods
from ortfuzz.fuzz.triage.subject import MAX_EMBEDDED_BYTES, Subject
from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.editing import keep_only
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.protos import copy_of
from ortfuzz.generators.tensor_type import TensorType

MAX_PARTS = 2000
# The most weights that a whole model is given in one protobuf, whose limit is 2 GiB.
MAX_WHOLE_BYTES = 3 << 29


def parts(subject: Subject, favoured: frozenset[str] = frozenset()) -> Iterator[Case]:
    """Their weights may still be external: see `with_weights` and `without_weights`."""
    case = subject.case
    cutter = Cutter(case, Values(subject.types or case_types(case).types, {}))
    for indices in islice(Neighbourhoods(case.model.graph).parts(favoured), MAX_PARTS):
        try:
            yield cutter.keep(indices)
        except InvalidGraph:
            continue


def with_weights(subject: Subject, case: Case, limit: int = MAX_EMBEDDED_BYTES) -> Case | None:
    """None if they would take more than `limit` bytes."""
    if subject.weights is None or sum(map(byte_size, external_tensors(case.model))) > limit:
        return None
    model = copy_of(case.model)
    for tensor in external_tensors(model):
        subject.weights.embed(tensor)
    return replace(case, model=model, path=None)


def without_weights(case: Case) -> Case | None:
    """A case to load and not run, whose external weights are graph inputs.

    None if it has none, or has some elsewhere.
    """
    model = copy_of(case.model)
    graph, inputs = model.graph, {value.name for value in model.graph.input}
    external = [tensor for tensor in graph.initializer if tensor.external_data]
    graph.input.extend(
        TensorType(each.data_type, tuple(each.dims)).declare(each.name) for each in external if each.name not in inputs
    )
    keep_only(graph.initializer, lambda tensor: not tensor.external_data)
    return Case(model, None, case.settings) if external and not next(external_tensors(model), None) else None
