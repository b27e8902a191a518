"""Triage of a mixture-of-experts decoder whose 65 GB weight file is absent.

It has 40 layers of 256 experts. In one layer a 3-input ONNX rotary feeds GroupQueryAttention.
"""

import argparse
import multiprocessing
import tempfile
from pathlib import Path

import onnx
from common import ortfuzz
from onnx import TensorProto, helper

HIDDEN, EXPERT_WIDTH, HEADS, KV_HEADS, HEAD_SIZE, POSITIONS = 2048, 512, 16, 2, 128, 4096
LAYERS, EXPERTS, GUILTY_LAYER = 40, 256, 23
HALF = TensorProto.FLOAT16


def build(path, nodes):
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    model = onnx.ModelProto(ir_version=10, opset_import=opsets)
    graph, offset = model.graph, 0
    graph.name = "decoder"

    def op(op_type, *inputs, outputs=(), domain="", **attributes):
        name = f"t{len(graph.node)}"
        graph.node.append(helper.make_node(op_type, inputs, [name, *outputs], domain=domain, **attributes))
        return name

    def weight(*dims):
        nonlocal offset
        tensor = graph.initializer.add(name=f"w{len(graph.initializer)}", data_type=HALF, dims=dims, data_location=1)
        length = 2 * dims[0] * (dims[1] if len(dims) > 1 else 1)
        for key, value in (("location", "weights.bin"), ("offset", offset), ("length", length)):
            tensor.external_data.add(key=key, value=str(value))
        offset += length
        return tensor.name

    def declare(field, name, dtype, shape):
        field.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    x = declare(graph.input, "hidden", HALF, ["batch", "tokens", HIDDEN])
    ids = declare(graph.input, "position_ids", TensorProto.INT64, ["batch", "tokens"])
    angles = [declare(graph.input, name, HALF, ["batch", "tokens", HEAD_SIZE // 2]) for name in ("cos", "sin")]
    lengths = [
        declare(graph.input, "seqlens_k", TensorProto.INT32, ["batch"]),
        declare(graph.input, "total", TensorProto.INT32, []),
    ]
    caches = weight(POSITIONS, HEAD_SIZE // 2), weight(POSITIONS, HEAD_SIZE // 2)
    padding = max(-(-(nodes - 72_000) // (LAYERS * EXPERTS)), 0)
    for layer in range(LAYERS):
        normal = op("RMSNormalization", x, weight(HIDDEN))
        q, k, v = (op("MatMul", normal, weight(HIDDEN, count * HEAD_SIZE)) for count in (HEADS, KV_HEADS, KV_HEADS))
        if layer == GUILTY_LAYER:
            q, k = (
                op("RotaryEmbedding", each, *angles, num_heads=count) for each, count in ((q, HEADS), (k, KV_HEADS))
            )
        else:
            q, k = (op("RotaryEmbedding", each, ids, *caches, domain="com.microsoft") for each in (q, k))
        pasts = [declare(graph.input, f"past_{n}{layer}", HALF, ["batch", KV_HEADS, "past", HEAD_SIZE]) for n in "kv"]
        presents = [
            declare(graph.output, f"present_{n}{layer}", HALF, ["batch", KV_HEADS, "total", HEAD_SIZE]) for n in "kv"
        ]
        heads = {"num_heads": HEADS, "kv_num_heads": KV_HEADS}
        attended = op(
            "GroupQueryAttention", q, k, v, *pasts, *lengths, outputs=presents, domain="com.microsoft", **heads
        )
        x = op("Add", x, op("MatMul", attended, weight(HEADS * HEAD_SIZE, HIDDEN)))
        normal = op("RMSNormalization", x, weight(HIDDEN))
        for _ in range(EXPERTS):
            gate, up = (op("MatMul", normal, weight(HIDDEN, EXPERT_WIDTH)) for _ in range(2))
            inner = op("Mul", op("Mul", gate, op("Sigmoid", gate)), up)
            for _ in range(padding):
                inner = op("Neg", inner)
            x = op("Add", x, op("MatMul", inner, weight(EXPERT_WIDTH, HIDDEN)))
    declare(graph.output, x, HALF, ["batch", "tokens", HIDDEN])
    path.write_bytes(model.SerializeToString())
    print(f"{len(graph.node):,} nodes, {offset / 1e9:.1f} GB of absent weights", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=0, help="pad the model to about this many")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        model, store, saved = Path(temporary, "model.onnx"), Path(temporary, "store"), []
        builder = multiprocessing.Process(target=build, args=(model, args.nodes))
        builder.start()
        builder.join()
        peaks = [0]

        def watch(seconds, memory):
            peaks.append(max(peaks[-1], memory))
            if not saved and any(store.glob("[!.]*/[!.]*/finding.json")):
                saved.append(seconds)
                print(
                    f"the repro is on disk after {seconds:.0f} s, with a peak of {peaks[-1] / 1e9:.1f} GB", flush=True
                )

        run = ortfuzz("triage", model, "--ort", "gpu@1.27.0", "--cuda", "dry", "--out", store, watch=watch, quiet=False)
    for finding in run.result["findings"]:
        print(f"{finding['optimizers']}: {finding['nodes']} nodes, {finding['bytes']} bytes")
    print(f"{run.result['workaround']} after {run.seconds:.0f} s, with a peak of {run.peak_bytes / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
