"""Reads what older releases stored as if this one had. No other code knows an older format."""

import re
from collections.abc import Mapping
from typing import Any

import onnx

from ortfuzz.fuzz.cause.finding import Piece, Role
from ortfuzz.fuzz.cause.outline import outline
from ortfuzz.generators.protos import all_nodes, domain_of, subgraphs
from ortfuzz.oracles.optimizers import is_enabler
from ortfuzz.oracles.outcome import Witness
from ortfuzz.oracles.symptom import Kind

# Format 1 had its crashers at the top of the store, in folders like this. They stay where they are.
OLD_FOLDER = re.compile(rf".+-({'|'.join(Kind)})-(.+-)?[0-9a-f]{{8}}")
# Before doubts were stored, there was one.
_OLDEST_DOUBT = "no provider or level agrees with the reference, which can be wrong too"


def upgraded(data: Mapping[str, Any], model: onnx.ModelProto) -> Mapping[str, Any]:
    """A crasher's record. It keeps its title until its conditions have been sought."""
    if data["format"] > 1:
        return data
    from_its_pattern = data["optimizers"] and data["pattern"] not in ("", "steps") and not data.get("stray")
    return {
        "doubt": _OLDEST_DOUBT if data.get("confidence") == "low" else "",
        "part": 0,
        **data,
        "witnesses": _witnesses(data["witness"]),
        "misshapen": data["kind"] == Kind.MISMATCH and bool(re.search(r" has shape \[[\d, ]*\], not", data["message"])),
        "piece": _piece(data["operator"] or "", model)._asdict(),
        "cause": None,
        "outline": outline(model)._asdict(),
        "origin": {"themes": data["themes"], "words": data["twists"]} if from_its_pattern else None,
        "old_title": data["title"],
    }


def _witnesses(words: str) -> list[Witness]:
    """Those that there no longer are, and the session of another provider or level, are `OTHER_SESSION`."""
    named = re.split(r" and | on (?=the original graph)", words) if words else []
    return [Witness(each) if each in list(Witness) else Witness.OTHER_SESSION for each in named]


def _piece(name: str, model: onnx.ModelProto) -> Piece:
    if fusion := re.fullmatch(r"The (\w+) fusion", name):
        return Piece(Role.FUSION, fusion[1])
    if name.endswith("Transformer") or is_enabler(name):
        return Piece(Role.PASS, name)
    if not name.isidentifier():
        return Piece({"The session": Role.SESSION, "A function call": Role.FUNCTION_CALL}.get(name, Role.UNKNOWN))
    node = next((each for each in all_nodes(model) if each.op_type == name), onnx.NodeProto())
    return Piece(Role.CONTROL_FLOW if subgraphs(node) else Role.KERNEL, name, domain_of(node))
