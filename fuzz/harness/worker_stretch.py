"""Runs a session on inputs that are repeated to a large size, and folds its outputs back, inside the worker."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from .worker import BRIEF_RUN_BEGINS, BRIEF_RUN_ENDS, mark
from .worker_session import NATIVE, RAW, STRING, run

_BFLOAT16 = 16
# As a share of the largest value, by element type: how far a row may be from its twin and still count as the same.
_ROUNDING = {1: 1e-5, 11: 1e-5, 10: 2e-3, _BFLOAT16: 1.6e-2}
# Only one that is further off than this is handed to the oracles, since long sums may rightly lose precision.
_BEYOND_ROUNDING = 0.05
_PIECE = 1 << 22
# A run is left out if it would take longer, as one does whose work grows with the square of the size.
_MOST_SECONDS, _SECONDS_PER_ELEMENT = 0.3, 2e-8


def _array(tensor: Any) -> Any:
    """A type that numpy lacks comes as integers of its width."""
    dtype, shape, content = tensor
    if dtype == STRING:
        return np.array(content, dtype=object).reshape(shape)
    return np.frombuffer(content, NATIVE[dtype][1] if dtype in NATIVE else f"u{RAW[dtype][1] // 8}").reshape(shape)


def _tensor(dtype: int, array: Any) -> Any:
    return dtype, array.shape, array.ravel().tolist() if dtype == STRING else array.tobytes()


def _repeated(array: Any, axis: int, size: int) -> Any:
    counts = [-(-size // own) if at == axis else 1 for at, own in enumerate(array.shape)]
    return np.tile(array, counts)[(slice(None),) * axis + (slice(size),)]


def stretched(feeds: dict[str, Any], axes: list[tuple[str, int]], size: int) -> dict[str, Any]:
    grown = dict(feeds)
    for name, axis in axes:
        value = grown[name]
        if isinstance(value, list):
            grown[name] = [value[at % len(value)] for at in range(size)]
        else:
            grown[name] = _tensor(value[0], _repeated(_array(value), axis, size))
    return grown


def results_at_size(session: Any, feeds: dict[str, Any], plain: dict[str, Any], plan: dict[str, Any]) -> dict[str, Any]:
    """The `plain` results. One whose rows are independent takes on the element that the large run has most wrong."""
    axes, size = plan["axes"], plan["size"]
    independent = {name for name, each in plain.items() if isinstance(each, tuple)} if plan["probes"] else set()
    seconds: dict[int, float] = {}
    for probe in plan["probes"]:
        results, fed, start = {}, stretched(feeds, axes, probe), time.perf_counter()
        # What fails here fails at the full size too, or is found among the cases that are drawn in this size.
        with contextlib.suppress(Exception), _marked_if_brief(seconds, probe):
            results = run(session, fed)
            seconds[probe] = time.perf_counter() - start
        if probe == plan["probes"][0]:
            gaps = {name: _furthest(plain[name], results.get(name), probe) for name in independent}
            independent = {name for name, gap in gaps.items() if gap and gap[0] <= _ROUNDING.get(plain[name][0], 0)}
    if _foreseen(seconds, size) > _MOST_SECONDS + _SECONDS_PER_ELEMENT * plan["elements"]:
        raise RuntimeError("ortfuzz: stretching a model whose run grows so long is not supported")
    with _marked_if_brief(seconds, size):
        large = run(session, stretched(feeds, axes, size))
    folded = dict(plain)
    for name in independent:
        if (gap := _furthest(plain[name], large.get(name), size)) and gap[0] > _BEYOND_ROUNDING:
            small = _array(plain[name]).copy()
            small[tuple(np.mod(gap[1], small.shape))] = _array(large[name])[gap[1]]
            folded[name] = _tensor(plain[name][0], small)
    return folded


@contextlib.contextmanager
def _marked_if_brief(seconds: dict[int, float], size: int) -> Iterator[None]:
    """A run is brief if it would be so even with work that grows with the square of the size.

    Noise can bend the growth that is foreseen either way. It can only raise this bound, so a busy machine marks less.
    """
    if not any(taken * (size / smaller) ** 2 <= _MOST_SECONDS for smaller, taken in seconds.items()):
        yield
        return
    mark(BRIEF_RUN_BEGINS)
    try:
        yield
    finally:
        mark(BRIEF_RUN_ENDS)


def _foreseen(seconds: dict[int, float], size: int) -> float:
    if len(seconds) < 2:
        return 0
    (small, first), (large, second) = seconds.items()
    return float(second * (size / large) ** min(math.log(second / first, large / small), 2))


def _numbers(dtype: int, array: Any) -> Any:
    return (array.astype(np.uint32) << 16).view(np.float32) if dtype == _BFLOAT16 else array


def _furthest(plain: Any, large: Any, size: int) -> tuple[float, tuple[int, ...]] | None:
    """How far the large tensor is from the plain one repeated, and where. None unless one axis alone has grown."""
    if large is None or len(plain[1]) != len(large[1]) or 0 in plain[1] or RAW.get(plain[0], ("", 8))[1] < 8:
        return None
    grown = [axis for axis in range(len(plain[1])) if plain[1][axis] != large[1][axis]]
    if len(grown) != 1 or large[1][grown[0]] != size:
        return None
    dtype, axis, small, whole = plain[0], grown[0], _array(plain), _array(large)
    rows = min(small.shape[axis] * max(_PIECE // small.size, 1), size)
    expected, worst = _repeated(small, axis, rows), (0.0, (0,) * small.ndim)
    for start in range(0, size, rows):
        ours = whole[(slice(None),) * axis + (slice(start, start + rows),)]
        theirs = expected[(slice(None),) * axis + (slice(ours.shape[axis]),)]
        if dtype == STRING or ours.tobytes() != theirs.tobytes():
            gaps = _gaps(dtype, ours, theirs, small)
            where = [int(each) for each in np.unravel_index(gaps.argmax(), gaps.shape)]
            where[axis] += start
            worst = max(worst, (float(gaps.max()), tuple(where)))
    return worst


def _gaps(dtype: int, ours: Any, theirs: Any, small: Any) -> Any:
    if dtype not in _ROUNDING:
        return ours != theirs
    with np.errstate(all="ignore"):
        ours, theirs, small = (_numbers(dtype, each).astype(np.float64) for each in (ours, theirs, small))
        gaps = np.abs(ours - theirs) / (np.abs(small[np.isfinite(small)]).max(initial=0) or 1)
        return np.where((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)), 0, np.nan_to_num(gaps, nan=1, posinf=1))
