"""Measures how far the error of one region alone moves a model's outputs."""

from dataclasses import replace

import ml_dtypes
import numpy as np

from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.harness import ERRORS
from ortfuzz.fuzz.regions.errors import relative_error
from ortfuzz.generators.case import Case
from ortfuzz.generators.dtypes import is_float
from ortfuzz.generators.editing import drop_dead_nodes
from ortfuzz.generators.protos import copy_of
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Array, Feeds
from ortfuzz.oracles.outcome import ON_HOST


def effect_of(examiner: Examiner, case: Case, plain: Feeds, name: str, error: Array) -> float | None:
    """The unoptimized model is given that value with the `error` added. `plain` has the values that it had without."""
    right, outputs = plain.get(name), [each.name for each in case.model.graph.output]
    if case.path or not isinstance(right, np.ndarray) or right.shape != error.shape or right.dtype.kind in "bO":
        return None
    limits = ml_dtypes.finfo(right.dtype) if is_float(right.dtype) else ml_dtypes.iinfo(right.dtype)
    moved = np.clip(right.astype(np.float64) + error, float(limits.min), float(limits.max)).astype(right.dtype)
    model = copy_of(case.model)
    for node in model.graph.node:
        node.output[:] = [f"{each}/replaced" if each == name else each for each in node.output]
    model.graph.input.append(TensorType.of(moved).declare(name))
    drop_dead_nodes(model.graph)
    changed = replace(case, model=model, feeds={**(case.feeds or {}), name: moved}, expected=None)
    results = examiner.harness.session(changed, ON_HOST, severity=ERRORS).outputs
    return max(relative_error(results[each], plain[each]) for each in outputs if each in results) if results else None
