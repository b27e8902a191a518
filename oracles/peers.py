"""Compares two sessions where there is no reference. Nudged runs of one of them say how far they may differ."""

from collections.abc import Sequence

import numpy as np

from ortfuzz.generators.dtypes import is_float
from ortfuzz.generators.value import Array, Value, parts
from ortfuzz.oracles.judgement import (
    RIGHT,
    Judgement,
    distance,
    last_bits,
    misfit,
    of_parts,
    rule,
    scales,
    unless_gross,
)
from ortfuzz.oracles.outcome import Verdict

# Without a reference the tolerance rests on three nudged runs and not on twelve traces, so it is wider.
_UNREFERENCED_FACTOR = 8.0


def compared(name: str, actual: Value, expected: Value, nudged: Sequence[Value], *, twin: bool = False) -> Judgement:
    """The nudged runs are of the session that gave `expected`; with a `twin`, of the one that gave `actual`."""
    wanted = parts(expected)
    runs = [run for run in map(parts, nudged) if len(run) == len(parts(actual) if twin else wanted)]
    return of_parts(
        name, actual, len(wanted), lambda at, array: _tensors(array, wanted[at], [run[at] for run in runs], twin)
    )


def _tensors(actual: Array, expected: Array, nudged: list[Array], twin: bool) -> Judgement:
    misfitting = misfit(actual, expected.shape, expected.dtype)
    floor = last_bits(expected.dtype, scales(expected))
    if not misfitting and (distance(actual, expected) <= floor).all():
        return RIGHT
    unnudged = actual if twin else expected
    if any(run.shape != unnudged.shape for run in nudged) or not (nudged or misfitting):
        return Judgement(Verdict.UNJUDGED, "sessions differ, and nothing tells how far they may")
    if misfitting:
        return misfitting
    spread = np.max([distance(run, unnudged) for run in nudged], 0)
    spread = np.full_like(spread, spread.max()) if is_float(expected.dtype) else spread
    if twin and _is_quantized(expected) and (distance(actual, expected) <= 1).all():
        return Judgement(Verdict.UNJUDGED, "it is one step from its twin, which may round a tie the other way")
    judgement = rule(actual, expected, _UNREFERENCED_FACTOR * floor, _UNREFERENCED_FACTOR * spread)
    return unless_gross(judgement, actual, expected)


def _is_quantized(array: Array) -> bool:
    return array.dtype.kind in "iu" and array.dtype.itemsize <= 2
