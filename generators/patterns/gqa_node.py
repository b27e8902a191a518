"""One GroupQueryAttention node with every input, output and attribute that the build has, and feeds that fit it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ortfuzz.generators.builder import Builder, Value
from ortfuzz.generators.capabilities import CONTRIB
from ortfuzz.generators.dtypes import FLOAT, INT8, INT32, INT64
from ortfuzz.generators.value import Array

OP = "GroupQueryAttention"


@dataclass(frozen=True)
class Geometry:
    """`pasts` has the number of cached tokens for each batch entry. `capacity` is None without a past."""

    tokens: int
    pasts: tuple[int, ...]
    capacity: int | None
    heads: int
    kv_heads: int
    head_size: int

    @property
    def batch(self) -> int:
        return len(self.pasts)

    @property
    def total(self) -> int:
        return max(self.pasts) + self.tokens

    @property
    def positions(self) -> Array:
        return np.add.outer(self.pasts, np.arange(self.tokens))

    @classmethod
    def choose(cls, g: Builder) -> "Geometry":
        if g.option("there is no past", False, True, theme="no past"):
            phase, capacity = "a prompt", None
        else:
            phase, capacity = g.variant("the step", "a decode", "a prompt", "a later chunk", theme=""), 0
        tokens, past = {"a decode": (1, 2), "a prompt": (3, 0), "a later chunk": (2, 2)}[phase]
        pasts: tuple[int, ...] = (past,)
        if phase != "a later chunk" and g.option("the batch is 2", False, True, theme=""):
            pasts = (past, past - 1) if past and g.option("lengths differ in the batch", False, True) else (past, past)
        if capacity is not None:
            capacity = past + g.option("spare room in the cache", 0, tokens, tokens + 2, theme="")
        heads, kv_heads = g.variant("(num_heads, kv_num_heads)", (1, 1), (2, 1), (2, 2), (4, 2), theme="")
        head_size = g.option("the head size", 16, 8, 32, 64, theme="head size")
        return cls(tokens, pasts, capacity, heads, kv_heads, head_size)


class GqaNode:
    """Collects the node's inputs by their names in the schema. Each feature is an option, where the build has it."""

    def __init__(self, g: Builder, shape: Geometry, query: Value, key: Value | None, value: Value | None) -> None:
        self.g, self.shape, self.signature = g, shape, g.signature(OP)
        self.inputs = {"query": query, "key": key, "value": value}
        self.attributes: dict[str, Any] = {"num_heads": shape.heads, "kv_num_heads": shape.kv_heads}
        self.outputs = [True, True, True]

    def offers(self, name: str, says: str, theme: str | None = None) -> bool:
        known = name in self.signature.inputs or name in self.signature.attributes
        return known and self.g.option(says, False, True, theme=theme)

    def add_cache(self, dtype: int | None = None) -> None:
        g, shape = self.g, self.shape
        for name in ("past_key", "past_value") if shape.capacity is not None else ():
            size = (shape.batch, shape.kv_heads, shape.capacity or 0, shape.head_size)
            self.inputs[name] = g.input(name, *size, dtype=dtype, span=(-60, 60) if dtype == INT8 else (-2, 2))
        lengths = [[past + shape.tokens - 1 + run for past in shape.pasts] for run in range(g.runs)]
        totals = [shape.total + run for run in range(g.runs)]
        self.inputs["seqlens_k"] = g.constant("seqlens_k", lengths[0], INT32, form="input", later=lengths[1:])
        self.inputs["total_sequence_length"] = g.constant("total", totals[0], INT32, form="input", later=totals[1:])

    def add_rotation(self) -> None:
        g, shape = self.g, self.shape
        half = shape.head_size // g.option("GQA rotates one part in", 1, 2) // 2
        self.attributes["do_rotary"] = 1
        if g.option("GQA's rotation is interleaved", False, True):
            self.attributes["rotary_interleaved"] = 1
        for name in ("cos_cache", "sin_cache"):
            self.inputs[name] = g.weight(name, shape.total + g.runs, half)

    def add_scoring(self) -> None:
        """The features that change the attention weights, on every provider."""
        g, shape = self.g, self.shape
        self.attributes["scale"] = g.option("scale", None, 0.5)
        self.attributes["softcap"] = g.option("softcap", None, 1.5)
        self.attributes["local_window_size"] = g.option("local_window_size", None, 1, 2, shape.total)
        if self.offers("smooth_softmax", "the softmax is smooth"):
            self.attributes["smooth_softmax"] = 1
        if self.offers("head_sink", "GQA has head_sink", "late input"):
            self.inputs["head_sink"] = g.weight("head_sink", shape.heads)

    def add_everything(self) -> None:
        g, shape, inputs = self.g, self.shape, self.inputs
        quantized = g.build.since("1.27") and shape.capacity is not None and self.offers("k_scale", "the cache is int8")
        self.add_cache(INT8 if quantized else None)
        self.add_scoring()
        if quantized:
            self._quantize()
        if self.offers("position_ids", "GQA has position_ids", "late input"):
            # In a first prompt the CPU reads only the first id and CUDA reads them all; these suit both.
            inputs["position_ids"] = g.constant("gqa_positions", shape.positions + 1, INT64, form="input")
        if self.offers("attention_bias", "GQA has attention_bias", "late input"):
            batch, heads = (shape.batch, shape.heads) if g.option("the bias is per head", False, True) else (1, 1)
            inputs["attention_bias"] = g.input("attention_bias", batch, heads, shape.tokens, shape.total)
        if self.offers("causal", "attention is not causal"):
            g.require(self.attributes["local_window_size"] is None)
            self.attributes["causal"] = 0
        if self.offers("q_norm_weight", "GQA has Q and K norm weights", "late input"):
            self._normalize()
        if self.offers("sliding_window_cache", "the cache is a sliding window"):
            g.require(shape.capacity and shape.capacity >= shape.tokens and "causal" not in self.attributes)
            self.attributes.update(sliding_window_cache=1, local_window_size=shape.capacity)
        if self.offers("query_seqlens", "GQA has query_seqlens", "late input"):
            self._pad_the_chunk()
        self._choose_outputs()
        needs_present = quantized or "query_seqlens" in inputs or "sliding_window_cache" in self.attributes
        g.require(self.outputs[:3] == [True] * 3 or not needs_present)

    def finish(self) -> list[Value]:
        inputs = [self.inputs.get(name) for name in self.signature.inputs]
        return self.g.multi(OP, *inputs, outputs=self.outputs, name="gqa", domain=CONTRIB, **self.attributes)

    def _quantize(self) -> None:
        kind = self.g.variant("the cache's scale", "PER_TENSOR", "PER_CHANNEL")
        size = (1,) if kind == "PER_TENSOR" else (1, self.shape.kv_heads, 1, self.shape.head_size)
        self.attributes.update(k_quant_type=kind, v_quant_type=kind, kv_cache_bit_width=8)
        for name in ("k_scale", "v_scale"):
            self.inputs[name] = self.g.weight(name, *size, dtype=FLOAT, span=(0.03, 0.04))

    def _normalize(self) -> None:
        for name in ("q_norm_weight", "k_norm_weight"):
            self.inputs[name] = self.g.weight(name, self.shape.head_size, span=(0.5, 1.5))
        for name in ("qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"):
            if self.offers(name, f"GQA has {name}", "norm epsilon"):
                self.attributes[name] = 0.5

    def _pad_the_chunk(self) -> None:
        g, shape = self.g, self.shape
        g.require(shape.capacity is not None and "causal" not in self.attributes)
        valid = max(shape.tokens - g.option("padding tokens", 0, 1), 1)
        self.inputs["query_seqlens"] = g.constant("query_seqlens", [valid] * shape.batch, INT32, form="input")
        lengths = [past + valid - 1 for past in shape.pasts]
        self.inputs["seqlens_k"] = g.constant("seqlens_k", lengths, INT32, form="input")

    def _choose_outputs(self) -> None:
        if self.signature.min_outputs == 1:
            presents = self.g.option("the present", "given", "cut off", 'named ""', theme="no present")
            self.outputs = {"given": [True] * 3, "cut off": [True], 'named ""': [True, False, False]}[presents]
        if "qk_output" in self.signature.attributes:
            scores = self.g.option("qk_output", None, 1, 2, 0)
            if scores is not None:
                self.attributes["qk_output"] = scores
            if scores:
                self.outputs = [*[*self.outputs, False, False][:3], True]
