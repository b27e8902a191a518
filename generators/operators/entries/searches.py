"""BeamSearch and GreedySearch, which run a decoder of GPT-2's form once for each new token."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from ortfuzz.generators.dtypes import FLOAT, INT32
from ortfuzz.generators.operators import operator
from ortfuzz.generators.operators.entries.heads import SCALAR, seldom
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Size
from ortfuzz.generators.tensor_type import Shape, TensorType
from ortfuzz.generators.value import Array


class Slots(NamedTuple):
    """Of the inputs that follow input_ids, max_length and min_length in both operators."""

    repetition_penalty: int
    vocab_mask: int
    prefix_vocab_mask: int
    attention_mask: int


SLOTS = {"GreedySearch": Slots(3, 4, 5, 6), "BeamSearch": Slots(6, 7, 8, 9)}
_NAMES = ["input_ids", "position_ids", "attention_mask", "past_0", "logits", "present_0"]
# Its operators are written alike in every opset. A wrong position, mask or past changes every logit.
_DECODER = """decoder (int32[b,s] input_ids, int32[b,s] position_ids, int32[b,t] attention_mask, {pasts})
    => (float[b,s,{vocabulary}] logits, {presents})
    <int64[5] as_heads = {{0, 0, 2, {heads}, {size}}}, int64[4] as_row = {{0, 1, 1, -1}},
     int64[3] as_token = {{0, 1, {width}}}> {{
    of_word = Gather(words, input_ids)  of_place = Gather(places, position_ids)  state_0 = Add(of_word, of_place)
    seen = Cast<to = 1>(attention_mask)  seen_row = Reshape(seen, as_row)
    {layers}
    last_state = Sin(state_{count})  logits = MatMul(last_state, projection) }}"""
_LAYER = """bent_{0} = Sin(state_{0})  split_{0} = Reshape(bent_{0}, as_heads)
    new_{0} = Transpose<perm = [2, 0, 3, 1, 4]>(split_{0})  present_{0} = Concat<axis = 3>(past_{0}, new_{0})
    sum_{0} = MatMul(seen_row, present_{0})  turned_{0} = Transpose<perm = [1, 3, 0, 2, 4]>(sum_{0})
    context_{0} = Reshape(turned_{0}, as_token)  state_{1} = Add(state_{0}, context_{0}) """


@cache
def _skeleton(vocabulary: int, count: int, heads: int, size: int) -> onnx.GraphProto:
    pasts, presents = (
        ", ".join(f"float[2,b,{heads},{length},{size}] {name}_{at}" for at in range(count))
        for name, length in (("past", "p"), ("present", "t"))
    )
    layers = "".join(_LAYER.format(at, at + 1) for at in range(count))
    sizes = {"vocabulary": vocabulary, "count": count, "heads": heads, "size": size, "width": 2 * heads * size}
    return onnx.parser.parse_graph(_DECODER.format(pasts=pasts, presents=presents, layers=layers, **sizes))


def _decoder(n: Node, name: str, vocabulary: int, positions: int) -> onnx.GraphProto:
    """One to draw. It holds its own weights."""
    heads, size = n.choose("the decoder's heads", 1, 2), n.choose("the decoder's head size", 1, 2, 4)
    graph, rng, width = onnx.GraphProto(), n.rng(name), 2 * heads * size
    graph.CopyFrom(_skeleton(vocabulary, n.choose("the decoder's layers", 1, 2), heads, size))
    shapes = {"words": (vocabulary, width), "places": (positions, width), "projection": (width, vocabulary)}
    for weight, shape in shapes.items():
        graph.initializer.append(numpy_helper.from_array(rng.uniform(-1, 1, shape).astype(np.float32), weight))
    return graph


def _vocabulary(n: Node, decoder: onnx.GraphProto) -> int:
    """With more inputs, a decoder updates its past in place."""
    n.assume(len(decoder.input) == len(decoder.output) + 2)
    values = [*decoder.input[:4], *decoder.output[:2]]
    n.require([each.name for each in values] == _NAMES, f"a decoder's values must be named {', '.join(_NAMES)}")
    *ids, past, logits, _ = (TensorType.from_proto(each.type) for each in values)
    n.require(all(each.dtype == INT32 for each in ids), "a decoder must take int32")
    sized = len(past.dims) == 5 and past.dims[0] == 2 and min(past.dims[2::2]) > 0
    n.require(sized and len(logits.dims) == 3 and logits.dims[2] > 0, "a decoder must declare its heads and vocabulary")
    return logits.dims[2]


def _number(n: Node, slot: int, *choices: float, default: float = 0, dtype: int = 0) -> Any:
    values = n.argument(slot, *([each] for each in choices), default=[default], dtype=dtype)
    n.tensor(slot, *SCALAR)
    return values[0]


def _search(n: Node) -> tuple[int, int, int, int]:
    """Returns the batch, the prompt's length, max_length and the size of the vocabulary."""
    n.assume(n.argument("model_type", 0, default=0) == 0)
    slots, drawn = SLOTS[n.op], n.choose("the vocabulary", 5, 3, 4, 8, 8, 17, 33, 130)
    end = n.argument("eos_token_id", 1, 0, drawn - 1)
    pad = n.argument("pad_token_id", 0, end, drawn - 1)

    def prompts(rng: np.random.Generator, shape: Shape) -> Array:
        """Some are padded on the left."""
        padding = np.arange(shape[1]) < rng.integers(shape[1], size=(shape[0], 1)) * rng.integers(2)
        return np.asarray(np.where(padding, pad, (pad + rng.integers(1, drawn, size=shape)) % drawn))

    batch, length = n.tensor(0, (Size(1, most=4), Size(1, most=5)), dtype=INT32, data=prompts)
    longest = _number(n, 1, *(length + new for new in (2, 1, 3, 4, 6, 9)))
    n.require(longest > length, "max_length must be more than the prompt's length")
    # No drawn sequence is longer, and a check does not use the graphs that are offered.
    positions = min(longest, 16)
    vocabulary = _vocabulary(n, n.argument("decoder", _decoder(n, "decoder", drawn, positions)))
    first = n.argument("init_decoder", _decoder(n, "init", drawn, positions), present=seldom(n, "two decoders", 2))
    n.require(first is None or _vocabulary(n, first) == vocabulary, "the decoders must have one vocabulary")
    n.require(min(end, pad) >= 0, "token ids must not be negative")
    n.tensor(0, within=(0, vocabulary - 1))
    # Exporters give all the numbers.
    n.has(2, n.choose("the least length", *["given"] * 3, "free") == "given" or None)
    shortest = _number(n, 2, 0, min(length + 1, longest - 1), longest - 1)
    # A smaller vocab_size says that the logits are padded.
    sized = n.argument("vocab_size", vocabulary, -1, default=-1) in (vocabulary, -1)
    n.assume(sized and max(end, pad) < vocabulary and shortest < longest)
    n.require(n.argument("no_repeat_ngram_size", 2, 1, 3, 0, default=0) >= 0, "an n-gram's size must not be negative")
    penalty = _number(n, slots.repetition_penalty, 1.5, 0.5, 1.0, 10.0, default=1, dtype=FLOAT)
    n.require(penalty > 0, "repetition_penalty must be positive")
    masks = (vocabulary,), (batch, vocabulary), (batch, length)
    for slot, shape in zip(slots[1:], masks, strict=True):
        present = seldom(n, f"input {slot}", 2)
        n.tensor(slot, shape, within=(0, 1), data=lambda rng, shape: rng.random(shape) < 0.8, present=present)
    return batch, length, longest, vocabulary


@operator("com.microsoft.GreedySearch", weight=4)
def greedy_search(n: Node) -> None:
    batch, _, longest, _ = _search(n)
    n.limit(longest > 16384, "has at most 16,384 tokens", "contrib_ops/cpu/transformers/greedy_search_parameters.cc")
    n.output(0, (batch, longest), INT32)


@operator("com.microsoft.BeamSearch", weight=6)
def beam_search(n: Node) -> None:
    batch, length, longest, vocabulary = _search(n)
    beams = _number(n, 3, *(each for each in (2, 1, 3, 4, 5, 17) if each < vocabulary))
    returned = _number(n, 4, 1, beams, (beams + 1) // 2)
    n.require(0 < returned <= beams, "num_return_sequences must be from 1 to num_beams")
    source = "contrib_ops/cpu/transformers/beam_search_parameters.cc"
    n.limit(beams > 128 or longest > 4096, "has at most 128 beams of 4,096 tokens", source)
    n.has(5, n.choose("the length's penalty", *["given"] * 3, "free") == "given" or None)
    _number(n, 5, 2.0, 0.0, 0.5, 1.0, -1.0, dtype=FLOAT)
    n.flag("early_stopping")
    n.output(0, (batch, returned, longest), INT32)
    n.output(1, (batch, returned), n.dtype(5) or FLOAT)
    n.output(2, (longest - length, batch, beams, vocabulary), n.dtype(5) or FLOAT)
    # These two serve an encoder and Whisper's timestamps.
    n.assume(not n.has(10, False) and not _number(n, 11, 0))
