"""How much a bug matters: by what it does, by whether an exporter would write its graph, and by how new it is."""

from __future__ import annotations

import re
from enum import StrEnum
from typing import TYPE_CHECKING

import numpy as np
import onnx
from onnx import numpy_helper
from packaging.version import InvalidVersion, Version

from ortfuzz.generators import dtypes
from ortfuzz.generators.case import Case
from ortfuzz.generators.protos import all_nodes, domain_of, opsets
from ortfuzz.generators.signature import attribute_values, schema
from ortfuzz.generators.value import Array, tensors_of
from ortfuzz.oracles.symptom import Kind, Symptom

if TYPE_CHECKING:
    from ortfuzz.fuzz.cause.bug import Bug


class Severity(StrEnum):
    """How much a bug harms those who meet it, the gravest first. docs/findings.md describes the scale."""

    CRITICAL = "critical"
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


ORDER = tuple(Severity)
# A bad address, a heap or stack that was found damaged, or an index that only a library's assertion stopped.
_MEMORY_ERROR = re.compile(
    r"SIGSEGV|SIGBUS|compute-sanitizer|AddressSanitizer|stack smashing|corrupted|double free"
    r"|(free|alloc|munmap_chunk)\(\): |< .*size\(\)|the run wrote (past|before)"
)
_T = onnx.TensorProto
_USUAL_TYPES = {_T.FLOAT, _T.FLOAT16, _T.BFLOAT16, _T.INT8, _T.UINT8, _T.INT4, _T.UINT4, _T.INT32, _T.INT64, _T.BOOL}
_OLDEST_USUAL_OPSET, _HIGHEST_USUAL_RANK = 11, 5
_LARGE_FLOAT, _LARGE_INTEGER = 1e9, 1 << 31
_RECENT_RELEASES = 3


def of_symptom(symptom: Symptom) -> Severity:
    if symptom.kind in (Kind.CRASH, Kind.RUN_FAILURE) and _MEMORY_ERROR.search(symptom.message):
        return Severity.CRITICAL
    if symptom.kind in (Kind.MISMATCH, Kind.CRASH, Kind.HANG):
        return Severity.HIGH
    return Severity.LOW if symptom.kind in (Kind.WORKSPACE, Kind.CHANGE) else Severity.MEDIUM


def rated(bug: Bug) -> tuple[Severity, str]:
    """With the reasons for any step away from the symptom's own severity."""
    symptom, odd = bug.finding.symptom, oddity(bug)
    rank, reasons = ORDER.index(of_symptom(symptom)), []
    if odd:
        rank = max(ORDER.index(Severity.MEDIUM), rank + 1)
        reasons.append(f"exporters rarely write such a graph: {odd}")
    if symptom.doubt:
        rank += 1
        reasons.append("the finding has lower confidence")
    if since := _recent_start(bug):
        rank = min(rank, len(ORDER) - 1) - 1
        reasons.append(f"it is a regression in {since}")
    return ORDER[min(max(rank, 0), len(ORDER) - 1)], "; ".join(reasons)


def oddity(bug: Bug) -> str:
    """Only a minimized case is known to need what is odd in it."""
    if not bug.record.minimized or bug.case.path:
        return ""
    if bug.finding.origin and len(bug.finding.origin.themes) > 1:
        return "it departs from the usual pattern in several ways"
    return _odd_nodes(bug.case) or next(filter(None, map(_odd_tensor, _leaves(bug.case))), "")


def _leaves(case: Case) -> list[Array]:
    return [*tensors_of(case.feeds).values(), *map(numpy_helper.to_array, case.model.graph.initializer)]


def _odd_nodes(case: Case) -> str:
    opset, nodes = opsets(case.model).get("", _OLDEST_USUAL_OPSET), list(all_nodes(case.model))
    numbers = (each for node in nodes for value in attribute_values(node).values() for each in np.ravel([value]))
    standard = [schema(node.op_type, "", opset) for node in nodes if not domain_of(node)]
    oddities = {
        f"its opset is older than {_OLDEST_USUAL_OPSET}": bool(standard) and opset < _OLDEST_USUAL_OPSET,
        "an operator is deprecated": any(each and each.deprecated for each in standard),
        'an output is named ""': any(not node.output[-1] for node in nodes if node.output),
        "an attribute is huge": any(isinstance(n, np.integer) and abs(int(n)) >= _LARGE_INTEGER for n in numbers),
        "it takes a session setting": bool(
            case.settings.config or case.settings.attributes or case.settings.environment
        ),
    }
    return next((words for words, holds in oddities.items() if holds), "")


def _odd_tensor(array: Array) -> str:
    if (dtype := dtypes.onnx_dtype(array.dtype)) not in _USUAL_TYPES:
        return f"a tensor is {dtypes.dtype_name(dtype)}"
    if not array.size:
        return "a tensor is empty"
    if array.ndim > _HIGHEST_USUAL_RANK:
        return f"a tensor has {array.ndim} axes"
    limit = _LARGE_FLOAT if dtypes.is_float(array.dtype) else _LARGE_INTEGER
    return "" if (np.abs(array.astype(np.float64)) < limit).all() else "a value is huge or not a number"


def _recent_start(bug: Bug) -> str:
    """The release that brought in a bug which is not fixed, if that is among the last few before its build."""
    for each in bug.record.ranges:
        if each.get("last_good") and not each.get("fixed_in"):
            try:
                first, found = Version(each["first_bad"]), Version(bug.record.build.partition("@")[2])
            except InvalidVersion:
                continue
            if first.major == found.major and found.minor - first.minor < _RECENT_RELEASES:
                return str(first)
    return ""
