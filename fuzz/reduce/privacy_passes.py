"""Passes that take out what is the user's and not the bug's. Each returns notes on what has to stay."""

import contextlib
from dataclasses import replace
from functools import partial

import onnx

from ortfuzz.fuzz.reduce.names import anonymous as anonymous
from ortfuzz.fuzz.reduce.names import without_metadata
from ortfuzz.fuzz.reduce.problem import OutOfTime, Problem
from ortfuzz.fuzz.reduce.redrawing import Redrawing
from ortfuzz.generators.case import Case
from ortfuzz.generators.editing import edited
from ortfuzz.generators.protos import all_graphs
from ortfuzz.generators.value import Value

_NAMED = 40


def forget_shapes(problem: Problem) -> None:
    """Keep only the rank of each output, and no notes on intermediate values."""

    def forget(notes: bool, outputs: bool, model: onnx.ModelProto, _: dict[str, Value]) -> None:
        for graph in all_graphs(model.graph):
            if notes:
                graph.ClearField("value_info")
            for value in graph.output if outputs else ():
                for dim in value.type.tensor_type.shape.dim:
                    dim.Clear()

    choices = ((True, True), (True, False), (False, True))
    problem.first_of(partial(edited, problem.best, partial(forget, *choice)) for choice in choices)


def strip_names(problem: Problem) -> list[str]:
    def adopted(case: Case) -> bool:
        return case.serialized == problem.best.serialized or problem.attempt(lambda: case, any_size=True)

    if adopted(anonymous(problem.best, with_expected=True)):
        return []
    kept = "names" if adopted(without_metadata(problem.best)) else "names and metadata"
    return [f"The original {kept} are kept: the bug needs them."]


def replace_data(problem: Problem) -> list[str]:
    if problem.best.expected:
        with contextlib.suppress(OutOfTime):
            problem.attempt(lambda: replace(problem.best, expected=None), any_size=True)
    redrawing, notes = Redrawing(problem), []
    redrawing.run()
    if redrawing.kept:
        why = "the bug needs them" if redrawing.complete else "there was no time to redraw them"
        notes.append(f"The values of {_listed(redrawing.kept)} come from the original model or its inputs: {why}.")
    if redrawing.likened:
        notes.append(
            f"The values of {_listed(redrawing.likened)} are redrawn, but the bug needs a likeness: their signs, "
            "magnitudes, lengths and repeats, and any 0, 1, extreme or punctuation, are the original's."
        )
    if problem.best.expected:
        notes.append("The given outputs are kept: nothing else shows the result to be wrong.")
    return notes


def _listed(names: list[str]) -> str:
    more = [f"{len(names) - _NAMED:,} more"] if len(names) > _NAMED else []
    return ", ".join([*names[:_NAMED], *more])
