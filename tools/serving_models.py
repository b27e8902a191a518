"""Builds three models as they are served, from public weights: two decoders of SmolLM2, and a static QDQ ResNet-18.

In `planted`, two of them have a bug of ORT's in their middle.
It takes huggingface_hub and safetensors, and the quantizer of an installed onnxruntime.
"""

import argparse
import json
import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import ml_dtypes  # noqa: F401  (lets safetensors read bfloat16)
import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto as T
from onnx import helper, numpy_helper
from onnxruntime import quantization
from safetensors.numpy import load_file

LANGUAGE, IMAGES = "HuggingFaceTB/SmolLM2-135M-Instruct", "timm/resnet18.a1_in1k"
BLOCK, POSITIONS, PROMPT = 32, 256, [504, 3575, 282, 4649, 314]
value = helper.make_tensor_value_info


class Builder:
    """A subgraph's builder shares the `weights` of the main graph."""

    def __init__(self, weights=None, prefix=""):
        self.nodes, self.weights, self.prefix = [], {} if weights is None else weights, prefix

    def weight(self, name, array):
        self.weights.setdefault(name, numpy_helper.from_array(np.asarray(array), name))
        return name

    def node(self, op, *inputs, outputs=None, **attributes):
        domain, _, op = op.rpartition(".")
        name = f"{self.prefix}{op}_{len(self.nodes)}"
        outputs = outputs or [f"{name}_out"]
        self.nodes.append(helper.make_node(op, inputs, outputs, name, domain=domain or None, **attributes))
        return outputs[0]

    def model(self, inputs, outputs):
        graph = helper.make_graph(self.nodes, "model", inputs, outputs, list(self.weights.values()))
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def four_bit_product(b, x, name, weight):
    rows, columns = weight.shape
    if name not in b.weights:
        blocks = weight.reshape(rows, -1, BLOCK)
        scales = np.maximum(np.abs(blocks).max(-1), 1e-8) / 7
        levels = (np.round(blocks / scales[..., None]) + 8).astype(np.uint8)
        b.weight(name, levels[..., ::2] | levels[..., 1::2] << 4)
        b.weight(f"{name}.scales", scales.ravel())
    return b.node("com.microsoft.MatMulNBits", x, name, f"{name}.scales", K=columns, N=rows, bits=4, block_size=BLOCK)


def decoder(b, weights, config, with_past=True):
    """Returns the names of its logits and its presents."""

    def product(x, name):
        return four_bit_product(b, x, name, weights[f"{name}.weight"])

    def normed(x, name):
        scale = b.weight(name, weights[f"{name}.weight"])
        return b.node("SimplifiedLayerNormalization", x, scale, axis=-1, epsilon=config["rms_norm_eps"])

    heads = {"num_heads": config["num_attention_heads"], "kv_num_heads": config["num_key_value_heads"]}
    size = config["hidden_size"] // heads["num_heads"]
    angles = np.outer(np.arange(POSITIONS), config["rope_theta"] ** (-np.arange(0, size, 2) / size))
    caches = b.weight("cos", np.float32(np.cos(angles))), b.weight("sin", np.float32(np.sin(angles)))
    one = b.weight("one", np.int64([1]))
    lengths = b.node("Cast", b.node("Sub", b.node("ReduceSum", "attention_mask", one, keepdims=0), one), to=T.INT32)
    total = b.node("Cast", b.node("Gather", b.node("Shape", "attention_mask"), b.weight("1", np.int64(1))), to=T.INT32)
    x, presents = b.node("Gather", b.weight("embedding", weights["model.embed_tokens.weight"]), "input_ids"), []
    for at in range(config["num_hidden_layers"]):
        layer, h = f"model.layers.{at}", normed(x, f"model.layers.{at}.input_layernorm")
        qkv = [product(h, f"{layer}.self_attn.{each}_proj") for each in "qkv"]
        pasts = [f"past_key_values.{at}.{each}" if with_past else "" for each in ("key", "value")]
        presents += [f"{b.prefix}present.{at}.{each}" for each in ("key", "value")]
        inputs, outputs = [*qkv, *pasts, lengths, total, *caches], [f"{b.prefix}{layer}.attended", *presents[-2:]]
        attended = b.node("com.microsoft.GroupQueryAttention", *inputs, outputs=outputs, do_rotary=1, **heads)
        x = b.node("Add", x, product(attended, f"{layer}.self_attn.o_proj"))
        h = normed(x, f"{layer}.post_attention_layernorm")
        gate = product(h, f"{layer}.mlp.gate_proj")
        gated = b.node("Mul", b.node("Mul", gate, b.node("Sigmoid", gate)), product(h, f"{layer}.mlp.up_proj"))
        x = b.node("Add", x, product(gated, f"{layer}.mlp.down_proj"))
    logits = four_bit_product(b, normed(x, "model.norm"), "head", weights["model.embed_tokens.weight"])
    return [b.node("Identity", logits, outputs=[f"{b.prefix}logits"]), *presents]


def decoders(folder):
    config = json.loads(Path(hf_hub_download(LANGUAGE, "config.json")).read_text())
    weights = {k: v.astype(np.float32) for k, v in load_file(hf_hub_download(LANGUAGE, "model.safetensors")).items()}
    cache = ["batch_size", config["num_key_value_heads"], None, config["hidden_size"] // config["num_attention_heads"]]

    def caches(names, length):
        return [value(name, T.FLOAT, [*cache[:2], length, cache[3]]) for name in names]

    def results(names):
        logits = value(names[0], T.FLOAT, ["batch_size", "sequence_length", config["vocab_size"]])
        return [logits, *caches(names[1:], "total_sequence_length")]

    names = decoder(plain := Builder(), weights, config)
    pasts = [name.replace("present", "past_key_values") for name in names[1:]]
    inputs = [
        value("input_ids", T.INT64, ["batch_size", "sequence_length"]),
        value("attention_mask", T.INT64, ["batch_size", "total_sequence_length"]),
        *caches(pasts, "past_sequence_length"),
    ]
    feeds = {"input_ids": np.int64([PROMPT]), "attention_mask": np.ones((1, len(PROMPT)), np.int64)}
    feeds |= dict.fromkeys(pasts, np.zeros((1, cache[1], 0, cache[3]), np.float32))
    save(folder, "decoder", plain.model(inputs, results(names)), feeds)
    save(folder / "planted", "decoder", with_a_bug_after_the_prompt(plain.model(inputs, results(names))), feeds)
    merged, branches = Builder(plain.weights), {}
    for branch, with_past in (("then_branch", True), ("else_branch", False)):
        own = decoder(inner := Builder(merged.weights, f"{branch}/"), weights, config, with_past)
        branches[branch] = helper.make_graph(inner.nodes, branch, [], results(own))
    merged.node("If", "use_cache_branch", outputs=names, **branches)
    model = merged.model([*inputs, value("use_cache_branch", T.BOOL, [1])], results(names))
    save(folder, "merged", model, {**feeds, "use_cache_branch": np.array([False])})


def with_a_bug_after_the_prompt(model):
    """DivMulFusion makes (1 / 2) * n in integers n / 2. Here n is the length of the past, and is added to a layer."""
    at = next(at for at, node in enumerate(model.graph.node) if "model.layers.15.input_layernorm" in node.input)
    b, reader = Builder(prefix="planted/"), model.graph.node[at]
    past = b.node("Shape", "past_key_values.15.key", start=2, end=3)
    two = b.node("Shape", "past_key_values.15.key", start=1, end=2)
    product = b.node("Mul", b.node("Div", b.weight("planted/1", np.int64(1)), two), past)
    reader.input[0] = b.node("Add", reader.input[0], b.node("Cast", product, to=T.FLOAT))
    for node in reversed(b.nodes):
        model.graph.node.insert(at, node)
    model.graph.initializer.extend(b.weights.values())
    return model


def resnet(folder, planted=False):
    weights, b = load_file(hf_hub_download(IMAGES, "model.safetensors")), Builder()

    def conv(x, name, norm, stride):
        kernel = weights[f"{name}.weight"]
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        bias = b.weight(f"{name}.bias", weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale)
        folded = b.weight(name, kernel * scale[:, None, None, None])
        return b.node("Conv", x, folded, bias, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)

    x = b.node("Relu", conv("image", "conv1", "bn1", 2))
    x = b.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for name in (f"layer{layer}.{block}" for layer in range(1, 5) for block in range(2)):
        if planted and name == "layer3.1":
            # Fused, this divides the windows at the far edge by too much.
            window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
            x = b.node("AveragePool", x, **window, ceil_mode=1, count_include_pad=1)
        stride = 2 if f"{name}.downsample.0.weight" in weights else 1
        y = conv(b.node("Relu", conv(x, f"{name}.conv1", f"{name}.bn1", stride)), f"{name}.conv2", f"{name}.bn2", 1)
        x = b.node(
            "Relu", b.node("Add", y, conv(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if stride > 1 else x)
        )
    x = b.node("Flatten", b.node("GlobalAveragePool", x))
    b.node(
        "Gemm", x, b.weight("fc", weights["fc.weight"]), b.weight("b", weights["fc.bias"]), outputs=["logits"], transB=1
    )
    model = b.model([value("image", T.FLOAT, ["batch", 3, 224, 224])], [value("logits", T.FLOAT, ["batch", 1000])])
    del model.opset_import[1]
    images = [{"image": np.float32(np.random.default_rng(seed).normal(size=(1, 3, 224, 224)))} for seed in range(4)]

    class Reader(quantization.CalibrationDataReader):
        left = iter(images)

        def get_next(self):
            return next(self.left, None)

    # By channel, the quantizer gives dead channels a bias near 2^31, and QLinearConv's sum wraps: that is not healthy.
    quantization.quantize_static(
        model, folder / "resnet18_qdq.onnx", Reader(), activation_type=quantization.QuantType.QUInt8
    )
    np.savez(folder / "resnet18_qdq.npz", **images[0])


def save(folder, name, model, feeds):
    onnx.save(model, folder / f"{name}.onnx")
    np.savez(folder / f"{name}.npz", **feeds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    target = parser.parse_args().folder
    (target / "planted").mkdir(parents=True, exist_ok=True)
    decoders(target)
    resnet(target)
    resnet(target / "planted", planted=True)
