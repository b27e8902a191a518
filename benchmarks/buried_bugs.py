"""Buries each known bug in 500 random nodes, and checks that triage brings back its culprit and no more nodes."""

import random
import tempfile
from pathlib import Path

import numpy as np
from common import known_bugs, known_case, ortfuzz
from onnx import TensorProto, helper, numpy_helper

from ortfuzz.fuzz.reduce.problem import node_count
from ortfuzz.fuzz.store.npz import npz_bytes
from ortfuzz.generators.dtypes import FLOATS
from ortfuzz.generators.protos import copy_of

FILLER = 500


def bury(case, rng):
    """Filler feeds the float inputs, consumes the float outputs, and forms a tangle of its own that reads both."""
    model, feeds = copy_of(case.model), dict(case.feeds)
    graph, before, after = model.graph, [], []

    def op(nodes, op_type, *inputs, name=None, **attributes):
        nodes.append(helper.make_node(op_type, inputs, [name or f"filler{len(before) + len(after)}"], **attributes))
        return nodes[-1].output[0]

    graph.input.append(helper.make_tensor_value_info("noise", TensorProto.FLOAT, [2, 4]))
    feeds["noise"], tangle = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4), ["noise"]
    for value in graph.input:
        dims = value.type.tensor_type.shape.dim
        if (
            value.type.tensor_type.elem_type in FLOATS
            and value.name != "noise"
            and all(dim.HasField("dim_value") for dim in dims)
        ):
            inner, value.name = value.name, f"outer_{value.name}"
            feeds[value.name] = feeds.pop(inner)
            op(before, "Neg", op(before, "Neg", value.name), name=inner)
    for value in graph.output:
        also_read = any(value.name in node.input for node in graph.node)
        if value.type.tensor_type.elem_type in FLOATS and not also_read:
            value.name = op(after, "Neg", op(after, "Neg", value.name))
    while len(before) + len(after) < FILLER:
        nodes = before if len(before) < FILLER // 2 else after
        kind, operand = rng.choice(["Tanh", "Sin", "Abs", "Neg", "Max", "Min", "Sub", "MatMul"]), tangle[-1]
        if kind == "MatMul":
            weights = np.float32([[rng.uniform(-0.5, 0.5) for _ in range(4)] for _ in range(4)])
            graph.initializer.append(numpy_helper.from_array(weights, f"weights{len(tangle)}"))
        other = (
            [graph.initializer[-1].name] if kind == "MatMul" else [rng.choice(tangle)] * (kind in ("Max", "Min", "Sub"))
        )
        tangle.append(op(nodes, kind, operand, *other))
    graph.output.append(helper.make_tensor_value_info(tangle[-1], TensorProto.FLOAT, [2, 4]))
    nodes = [*before, *graph.node, *after]
    del graph.node[:]
    graph.node.extend(nodes)
    return model, feeds


def main():
    bugs, recovered = known_bugs("bug"), 0
    for name, record in bugs.items():
        release = [each for each, verdict in record["releases"].items() if verdict == "fail"]
        release = next((each for each in ("1.27.0", "1.23.2", "1.20.1") if each in release), release[-1])
        case = known_case(name)
        with tempfile.TemporaryDirectory() as temporary:
            folder, (model, feeds) = Path(temporary), bury(case, random.Random(name))
            (folder / "model.onnx").write_bytes(model.SerializeToString())
            (folder / "inputs.npz").write_bytes(npz_bytes(feeds))
            options = [
                "--inputs",
                folder / "inputs.npz",
                "--ort",
                f"{record['build']}@{release}",
                "--out",
                folder / "store",
            ]
            run = ortfuzz("triage", folder / "model.onnx", *options)
        found = [(each["optimizers"], each.get("nodes"), each.get("bytes")) for each in run.result["findings"]]
        good = found and found[0][0][:1] and found[0][0][0] in record["optimizers"] and found[0][1] <= node_count(case)
        recovered += bool(good)
        print(
            f"{'ok  ' if good else 'FAIL'} {name} ({node_count(case)} nodes) on {release}, {run.seconds:.1f} s: "
            f"{found or run.result}",
            flush=True,
        )
    print(f"{recovered} of {len(bugs)} came back")


if __name__ == "__main__":
    main()
