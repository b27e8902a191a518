"""Finds the state that a model carries from run to run, and makes the inputs of its next run."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.generators.dtypes import is_float
from ortfuzz.generators.protos import fed_inputs
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Array, Feeds, Value, tensors_of

# The input for each output that is fed back.
Pairs = Mapping[str, str]

_DIRECTIONS = r"present|past|key_values|new|next|prev(?:ious)?|updated|old|last|final|initial|out(?:put)?|in(?:put)?"
_STATE_WORDS = re.compile(r"present|past|state|cache|hidden|memory|^[hc][n0]?$", re.IGNORECASE)


def _stem(name: str) -> str:
    """What is left of `present.0.key` and `past_key_values.0.key`, or of `stateN` and `state`."""
    words = re.sub(r"(?<=[a-z])N$|(?<=^[hc])[n0]$|(?<=^[hc]_)[n0]$", "", name).lower()
    return re.sub(r"[\W_]+", "", re.sub(rf"(?<![a-z])({_DIRECTIONS})(?![a-z])", "", words))


def _may_feed(output: onnx.ValueInfoProto, fed: onnx.ValueInfoProto) -> bool:
    ours, theirs = (TensorType.from_proto(each.type) for each in (output, fed))
    return ours.dtype == theirs.dtype != 0 and ours.fits(theirs)


def state_pairs(graph: onnx.GraphProto, given: Sequence[str] = ()) -> dict[str, str]:
    """By names and shapes. Each of `given` is OUTPUT=INPUT, or OUTPUT= to leave that output alone."""
    inputs, pairs = {each.name: each for each in fed_inputs(graph)}, {}
    by_stem: dict[str, list[str]] = {}
    for name in inputs:
        by_stem.setdefault(_stem(name), []).append(name)
    for at, output in enumerate(graph.output):
        fitting = [name for name in by_stem.get(_stem(output.name), ()) if _may_feed(output, inputs[name])]
        # A model's first output may well look like its input, as a denoised image does.
        if len(fitting) == 1 and (_STATE_WORDS.search(output.name) or (at and _stem(output.name))):
            pairs[output.name] = fitting[0]
    outputs = {each.name: each for each in graph.output}
    for text in given:
        output_name, has_input, name = text.partition("=")
        if not has_input or output_name not in outputs or (name and name not in inputs):
            raise BadInput(f"--state takes OUTPUT=INPUT with the model's own names; not {text!r}")
        if name and not _may_feed(outputs[output_name], inputs[name]):
            raise BadInput(f"--state {text}: their types or shapes differ")
        pairs = {key: value for key, value in pairs.items() if value != name} | {output_name: name}
    return {output: name for output, name in pairs.items() if name}


def next_feeds(
    graph: onnx.GraphProto, pairs: Pairs, first: Feeds, last: Feeds, outputs: Feeds, run: int
) -> dict[str, Value]:
    """Those of a `run`, counted from 0, after one that was fed `last`. A decoder is given one more token."""
    declared = {each.name: TensorType.from_proto(each.type) for each in graph.input}
    # A merged decoder hands its encoder's keys over once, and from then on an empty stand-in.
    state = {name: outputs[output] for output, name in pairs.items() if np.size(outputs.get(output, ()))}  # type: ignore[arg-type]
    feeds = {**last, **state}
    is_decoder = any("past" in name or "cache" in name for name in pairs.values())
    tokens = next((array.shape[1] for name, array in tensors_of(last).items() if _holds_tokens(name, array)), 0)
    for name, array in tensors_of(last).items():
        if name in pairs.values():
            continue
        if is_decoder and tokens:
            feeds[name] = _for_one_token(name, array, tensors_of(first)[name], declared[name], tokens, run)
        elif is_float(array.dtype) and array.ndim:
            feeds[name] = np.roll(array, 1, -1)
    return feeds


def _holds_tokens(name: str, array: Array) -> bool:
    return array.ndim > 1 and bool(re.search("input_ids|inputs_embeds|token", name)) and "encoder" not in name


def _for_one_token(name: str, last: Array, first: Array, declared: TensorType, tokens: int, run: int) -> Array:
    """By the names that exporters use. The prompt's own tokens come again in turn."""
    axis = 1 if _holds_tokens(name, last) else -1
    is_free = declared.shape is None or (bool(declared.shape) and declared.shape[axis] < 0)
    if "encoder" in name:
        return last
    if _holds_tokens(name, last):
        return np.take(first, [run % first.shape[1]], 1) if is_free else np.roll(last, 1, 1)
    if "use_cache" in name:
        return np.ones_like(last)
    if "mask" in name and last.ndim == 2:
        if is_free:
            return np.concatenate([last, np.ones_like(last[:, :1])], 1)
        return np.maximum(last, np.arange(last.shape[1]) <= np.count_nonzero(last, 1, keepdims=True)).astype(last.dtype)
    if "position" in name and last.ndim and last.dtype.kind == "i":
        return np.asarray(last[..., -1:] + 1 if is_free else last + last.shape[-1])
    if last.dtype.kind == "i" and re.search("seqlen|seq_len|sequence_length", name):
        return np.asarray(last + (tokens if "past" in name else 1))
    return last
