"""The known-good model that a build must handle before anything it does counts."""

import numpy as np
from onnx import TensorProto, helper

from ortfuzz.fuzz.errors import UnusableBuild
from ortfuzz.fuzz.harness.harness import VERBOSE, Harness
from ortfuzz.fuzz.providers.provider import Provider
from ortfuzz.generators.case import Case
from ortfuzz.generators.value import tensors_of
from ortfuzz.oracles import logs
from ortfuzz.oracles.outcome import Status, Target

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
