"""Reads what older releases stored as if this one had. No other code knows an older format."""

import contextlib
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from ortfuzz.fuzz.cause.finding import Piece, Role
from ortfuzz.fuzz.cause.outline import outline
from ortfuzz.fuzz.files import json_bytes, write_atomically
from ortfuzz.fuzz.store.layout import MANIFEST, REACH, STATE, VARIANTS, group_folder, slug
from ortfuzz.generators.protos import all_nodes, domain_of, subgraphs
from ortfuzz.oracles.optimizers import is_enabler
from ortfuzz.oracles.outcome import Witness
from ortfuzz.oracles.symptom import Kind

# Format 1 had its crashers at the top of the store, in folders like this. They stay where they are.
OLD_FOLDER = re.compile(rf".+-({'|'.join(Kind)})-(.+-)?[0-9a-f]{{8}}")
# Beside the blocks, this held a second corpus: the recipes that had reached them.
OLD_COVERAGE = "coverage.json"
# Of a checkpoint that names none, unless it ran on a GPU.
OLD_BATCH_SIZE = 16
# Before doubts were stored, there was one.
_OLDEST_DOUBT = "no provider or level agrees with the reference, which can be wrong too"


def upgraded(data: dict[str, Any], model: onnx.ModelProto) -> dict[str, Any]:
    """A crasher's record. It keeps its title until its conditions have been sought."""
    if data["format"] > 1:
        return data
    from_its_pattern = data["optimizers"] and data["pattern"] not in ("", "steps") and not data.get("stray")
    culprit = next(iter(data["optimizers"]), data["operator"] or "ORT")
    stem = slug(" ".join([culprit, data["kind"], *data["themes"][:2]]), 90)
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
        "name": f"{stem}-{data['id']}",
        "has_script": True,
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


def unreported(history: Mapping[str, Any], checkpoints: Iterable[Mapping[str, Any]]) -> set[str]:
    """The first release kept these ids in the checkpoint of the campaign that was killed, and not in the history."""
    if "unreported" in history:
        return set(history["unreported"])
    return {name for each in checkpoints for name in each.get("states", ())} - set(history.get("crashers", ()))


def corpus(data: dict[str, Any], old_coverage: Mapping[str, Any]) -> dict[str, Any]:
    """One corpus, with every recipe of both that there were."""
    if data.get("format", 1) > 1 and not old_coverage:
        return data
    texts = [
        *((kind, text) for kind, own in data.get("parents", {}).items() for text in own),
        *((each["pattern"], json.dumps(each, separators=(",", ":"))) for each in data.get("recipes", ())),
        *((kind, text) for kind, text, *_ in (*old_coverage.get("cases", ()), *old_coverage.get("waiting", ()))),
    ]
    parents: dict[str, list[str]] = {}
    for kind, text in dict.fromkeys(texts):
        parents.setdefault(kind, []).append(text)
    return {**data, "parents": parents}


def retire_old_coverage(state: Path) -> None:
    """Once its recipes have been saved in the one corpus."""
    if (old := state / OLD_COVERAGE).exists():
        if not (state / REACH).exists():
            data = json.loads(old.read_bytes())
            blocks = {key: data[key] for key in ("format", "build", "digest", "spans", "reached")}
            write_atomically(state / REACH, json.dumps(blocks).encode())
        (state / "coverage-at-start.json").unlink(missing_ok=True)
        old.unlink()


class Duplicate(NamedTuple):
    """A repro that a user folded `into` the crasher in another folder, whose id is `same_as`."""

    path: Path
    into: Path
    same_as: str


def folded_duplicates(root: Path) -> list[Duplicate]:
    """The first release's `mark --same-as` set a crasher aside, and gave its keys to the other. It is a variant."""
    if not (aside := _records(root.glob(f"{STATE}/duplicates/*/{MANIFEST}"))):
        return []
    stored = _records([*root.glob(f"[!.]*/{MANIFEST}"), *root.glob(f"[!.]*/{VARIANTS}/*/{MANIFEST}")])
    found = []
    for path, (_, keys) in aside.items():
        if holder := next((each for each in stored if keys <= stored[each][1]), None):
            found.append(Duplicate(path, group_folder(holder), stored[holder][0]))
    return found


def is_due(root: Path) -> bool:
    """Whether the next write to the store moves crashers."""
    return bool(folded_duplicates(root))


def restore_duplicates(root: Path) -> None:
    """This comes before any other write, since a record that is written again loses its keys."""
    for path, into, same_as in folded_duplicates(root):
        data = json.loads((path / MANIFEST).read_bytes())
        write_atomically(path / MANIFEST, json_bytes({**data, "same_as": same_as}))
        (into / VARIANTS).mkdir(exist_ok=True)
        path.rename(into / VARIANTS / path.name)


def _records(manifests: Iterable[Path]) -> dict[Path, tuple[str, set[str]]]:
    """The id and the keys in each folder that has any."""
    found = {}
    for path in sorted(manifests):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            data = json.loads(path.read_bytes())
            if data["keys"]:
                found[path.parent] = data["id"], set(data["keys"])
    return found
