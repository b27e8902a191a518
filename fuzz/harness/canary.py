"""Known-good models that a build must handle before anything it does counts, and what they reveal about it."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from ortfuzz.fuzz.builds import cache
from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.builds.strings import Strings
from ortfuzz.fuzz.errors import DamagedBuild, UnusableBuild
from ortfuzz.fuzz.harness.harness import VERBOSE, Harness
from ortfuzz.fuzz.harness.process import WorkerDied
from ortfuzz.fuzz.providers.provider import CPU, Provider
from ortfuzz.generators.case import Case
from ortfuzz.generators.signature import schema
from ortfuzz.generators.value import tensors_of
from ortfuzz.oracles import logs
from ortfuzz.oracles.outcome import HOST, LEVEL_NAMES, ON_HOST, Status, Target

_SURVEY_FORMAT = 5
_RIGHT = {"y": [[7, 10], [15, 22]], "z": [[1, 4], [9, 16]]}


def canary(opset: int = 13) -> Case:
    square = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 2]) for name in "xy"]
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "x"], ["y"])], "canary", square[:1], square[1:])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=7)
    return Case(model, {"x": np.array([[1, 2], [3, 4]], np.float32)})


def prove(harness: Harness, provider: Provider) -> None:
    """Raise UnusableBuild unless the canary loads on `provider` and, if its kernels run, gives the right answer."""
    # A plugin may have only one of the two operators.
    case = canary()
    case.model.graph.node.append(helper.make_node("Mul", ["x", "x"], ["z"]))
    case.model.graph.output.append(helper.make_tensor_value_info("z", TensorProto.FLOAT, [2, 2]))
    outcome = harness.session(case, Target(provider.name, "all"), run=provider.runs_kernels, severity=VERBOSE)
    if outcome.status is not Status.OK:
        errors = [line for line in logs.without_colour(outcome.log).splitlines() if "[E:onnxruntime" in line]
        problem = " ".join([outcome.message, *(line.rpartition("] ")[2] for line in errors[:1])])
    elif not outcome.placed:
        problem = "its nodes were placed on another provider"
    elif provider.runs_kernels and {k: v.tolist() for k, v in tensors_of(outcome.outputs).items()} != _RIGHT:
        problem = "its result is wrong"
    else:
        return
    raise UnusableBuild(f"a known-good model fails on the {provider.name.upper()} provider: {problem}")


def _is_standard(described: dict[str, Any]) -> bool:
    """Whether onnx has this schema too. Its own is the spec."""
    return schema(described["name"], described["domain"], described["since"]) is not None


def survey(build: Build, harness: Harness) -> dict[str, Any]:
    """The build's version, own schemas, host kernels, highest opset, and the transformers of each level in order."""

    def fill(folder: Path) -> None:
        try:
            facts = harness.describe()
        except WorkerDied as death:
            raise UnusableBuild(f"{build.label} died ({death.cause}) while listing its operators") from None
        loads = (
            opset
            for opset in range(onnx.defs.onnx_opset_version(), 12, -1)
            if harness.session(canary(opset), ON_HOST, run=False).loaded
        )
        facts["levels"] = [level for level, name in LEVEL_NAMES.items() if name in facts["levels"]]
        facts["schemas"] = [each for each in facts["schemas"] if not _is_standard(each)]
        facts["kernels"] = [rest for provider, *rest in facts["kernels"] if provider == CPU.ort_name]
        facts["config_keys"] = sorted(Strings(build.binaries).config_keys)
        facts["max_opset"] = next(loads)
        facts["transformers"] = {
            level: [name for name, _ in logs.finished_transformers(harness.session(canary(), Target(HOST, level)).log)]
            for level in facts["levels"]
        }
        (folder / "survey.json").write_text(json.dumps(facts))

    folder = cache.entry("surveys", f"{build.fingerprint}-{onnx.__version__}-{_SURVEY_FORMAT}", fill)
    try:
        return dict(json.loads((folder / "survey.json").read_bytes()))
    except (OSError, ValueError) as error:
        raise DamagedBuild(
            build.label, f"its survey is unreadable ({error})", ("surveys", folder.parent.name)
        ) from error
