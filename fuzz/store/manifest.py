"""Writes a finding, and the arrays that go with it, as JSON, and reads them back."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from ortfuzz.fuzz.cause.finding import Finding, Outline, Piece, Role
from ortfuzz.fuzz.store.npz import load_npz, npz_bytes
from ortfuzz.generators.conditions import Condition
from ortfuzz.generators.protos import to_array
from ortfuzz.generators.source import Origin
from ortfuzz.generators.value import Array, Feeds
from ortfuzz.oracles.frames import Frame
from ortfuzz.oracles.given import GivenOutputs, Tolerance
from ortfuzz.oracles.outcome import Target, Witness
from ortfuzz.oracles.symptom import Kind, Symptom

_SYMPTOM = ("message", "at_load", "output", "tolerance", "part", "misshapen", "doubt")


def finding_json(finding: Finding) -> dict[str, Any]:
    """What its summary leaves out."""
    return {
        **{name: getattr(finding.symptom, name) for name in _SYMPTOM},
        "witnesses": finding.symptom.witnesses,
        "jointly": finding.jointly,
        "piece": finding.piece._asdict(),
        "cause": None if finding.conditions is None else [each.to_json() for each in finding.conditions],
        "outline": finding.outline._asdict(),
        "origin": finding.origin._asdict() if finding.origin else None,
        "old_title": finding.old_title,
    }


def finding_in(data: Mapping[str, Any]) -> Finding:
    # The lines that a message names are read from it again.
    stack = tuple(Frame.from_json(each) for each in data.get("frames", ()) if each["module"])
    symptom = Symptom(
        Kind(data["kind"]),
        Target(data["provider"], data["level"]),
        **{name: data[name] for name in _SYMPTOM},
        witnesses=tuple(map(Witness, data["witnesses"])),
        stack=stack,
        report=data.get("sanitizer_report") or "",
    )
    piece, graph, origin = Piece(**data["piece"]), Outline(**data["outline"]), data["origin"]
    finding = Finding(
        symptom,
        tuple(data["optimizers"]),
        data["jointly"],
        piece._replace(role=Role(piece.role)),
        None if data["cause"] is None else tuple(map(Condition.from_json, data["cause"])),
        graph._replace(operators=tuple(graph.operators)),
        Origin(tuple(origin["themes"]), tuple(origin["words"])) if origin else None,
        data["old_title"],
    )
    # Whatever is of the wrong type fails here, and not later in a command that compares or lists it.
    hash(finding)
    if not (isinstance(finding.title, str) and all(each.failing for each in finding.conditions or ())):
        raise ValueError
    return finding


def array_text(expected: Array) -> str:
    """With its mask of open elements."""
    arrays = {"values": np.ma.getdata(expected), "open": np.ma.getmaskarray(expected)}
    graph = onnx.GraphProto(initializer=[numpy_helper.from_array(array, name) for name, array in arrays.items()])
    return base64.b64encode(graph.SerializeToString()).decode()


def array_in(text: str) -> Array:
    values, left_open = map(to_array, onnx.GraphProto.FromString(base64.b64decode(text)).initializer)
    return np.ma.array(values, mask=left_open, fill_value=values.flat[0]) if left_open.any() else values


def given_json(given: Feeds) -> dict[str, Any]:
    tolerance = given.tolerance if isinstance(given, GivenOutputs) else None
    return {"npz": base64.b64encode(npz_bytes(given)).decode(), "tolerance": tolerance}


def given_in(data: Mapping[str, Any], model: onnx.ModelProto) -> GivenOutputs:
    outputs = load_npz(io.BytesIO(base64.b64decode(data["npz"])), model)
    return GivenOutputs(outputs, data["tolerance"] and Tolerance(*data["tolerance"]))
