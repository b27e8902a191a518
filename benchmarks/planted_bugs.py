"""Plants known wrong results in the data flow of the models that public_models.py wrote, and triages each.

A bug's inputs depend on a tensor from the middle of its host, and its outputs are added back to that tensor.
"""

import argparse
import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
import onnx
from common import KNOWN_BUGS, ortfuzz
from onnx import TensorProto, helper, numpy_helper, version_converter

from ortfuzz.generators.editing import rename
from ortfuzz.generators.protos import opsets

PREFIX = "/planted/"


def wrong_results():
    """Each with the newest release on which it fails. One that takes a step or a certain processor is left out."""
    for folder in (KNOWN_BUGS, KNOWN_BUGS.with_name("kernel-bugs")):
        for name, record in json.loads((folder / "index.json").read_text()).items():
            failing = [release for release, verdict in record["releases"].items() if verdict == "fail"]
            plain = record["group"] in ("bug", "kernel", "every-level") and "VNNI" not in record["symptom"]
            if plain and record.get("kind") == "mismatch":
                yield folder / name, f"{record['build']}@{failing[-1]}", record


class Planter:
    def __init__(self, graph):
        self.graph, self.nodes = graph, []

    def constant(self, values):
        self.graph.initializer.append(numpy_helper.from_array(np.array(values), f"glue{len(self.graph.initializer)}"))
        return self.graph.initializer[-1].name

    def __call__(self, operator, *inputs, output=None, **attributes):
        name = f"/glue/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output or name], name, **attributes))
        return output or name

    def feed(self, name, array, signal):
        """A float is moved a little by the host's values. Anything else is looked up by them."""
        if array.dtype == np.float32:
            noise = self("Gather", signal, self.constant(np.arange(array.size).reshape(array.shape) % 16))
            self("Add", self.constant(array), noise, output=name)
        else:
            zero = self("Cast", self("Gather", signal, self.constant(0)), to=TensorProto.INT64)
            self("Gather", self.constant([array]), zero, output=name)


def planted(host, bug, feeds):
    opset = max(opsets(host)[""], opsets(bug)[""])
    host, bug = (
        each if opsets(each)[""] == opset else version_converter.convert_version(each, opset) for each in (host, bug)
    )
    host.opset_import.extend(each for each in bug.opset_import if each.domain not in opsets(host))
    host.ir_version = max(host.ir_version, bug.ir_version)
    names = {name for node in bug.graph.node for name in (*node.input, *node.output) if name}
    rename(bug.graph, {name: PREFIX + name for name in names})
    for at, node in enumerate(bug.graph.node):
        node.name = f"{PREFIX}{node.op_type}_{at}"
    heavy = [at for at, node in enumerate(host.graph.node) if node.op_type in ("Conv", "MatMul")]
    position = heavy[len(heavy) // 2]
    site, add = host.graph.node[position].output[0], Planter(host.graph)
    host.graph.node[position].output[0] = "/glue/site"
    flat = add("Reshape", "/glue/site", add.constant([-1]))
    signal = add("Mul", add("Tanh", add("Gather", flat, add.constant(np.arange(16)))), add.constant(np.float32(1e-3)))
    for name, array in feeds.items():
        add.feed(PREFIX + name, array, signal)
    add.nodes += bug.graph.node
    total = "/glue/site"
    for output in bug.graph.output:
        values = add("Cast", output.name, to=TensorProto.FLOAT)
        finite = add("Where", add("IsNaN", values), add.constant(np.float32(9)), values)
        total = add(
            "Add", total, add("Mul", add("ReduceMean", add("Atan", finite), keepdims=0), add.constant(np.float32(0.1)))
        )
    add("Identity", total, output=site)
    host.graph.initializer.extend(bug.graph.initializer)
    host.graph.value_info.extend(bug.graph.value_info)
    for node in reversed(add.nodes):
        host.graph.node.insert(position + 1, node)
    return host


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--hosts", nargs="+", default=["minilm", "resnet", "piper", "gpt2", "bart", "kokoro"])
    parser.add_argument("--only", nargs="+", help="The names of some bugs.")
    args, results = parser.parse_args(), []
    for (path, build, record), host in zip(wrong_results(), itertools.cycle(args.hosts)):
        if args.only and path.name not in args.only:
            continue
        bug, feeds = onnx.load(path.with_suffix(".onnx")), dict(np.load(path.with_suffix(".npz")))
        nodes, model = len(bug.graph.node), onnx.load(args.folder / f"{host}.onnx", load_external_data=False)
        # It has to lie beside the host's external data.
        with (
            tempfile.NamedTemporaryFile(suffix=".onnx", dir=args.folder) as file,
            tempfile.TemporaryDirectory() as store,
        ):
            onnx.save(planted(model, bug, feeds), file.name)
            run = ortfuzz("triage", file.name, "--inputs", args.folder / f"{host}.npz", "--ort", build, "--out", store)
        found = [each for each in run.result["findings"] if PREFIX in str((each["place"] or {}).get("nodes"))]
        blamed = found and (found[0]["optimizers"] or [None])[0] in (record.get("optimizers") or [None])
        results.append(
            (bool(run.result["findings"]), bool(found), bool(blamed), bool(found) and found[0]["nodes"] <= nodes)
        )
        details = [
            (each["title"], each["place"] and each["place"]["node"], each["nodes"], each["bytes"])
            for each in run.result["findings"]
        ]
        print(
            f"{path.name} ({nodes} nodes) in {host} on {build}, {run.seconds:.0f} s: {details or run.result}",
            flush=True,
        )
    caught, placed, blamed, reduced = map(sum, zip(*results, strict=True))
    print(f"Of {len(results)}: {caught} caught, {placed} placed, {blamed} rightly blamed, {reduced} with no more nodes")


if __name__ == "__main__":
    main()
