"""BeamSearch and GreedySearch. A prompt's result is open from the first choice that rounding could turn."""

from typing import Any

import numpy as np
import onnx

from ortfuzz.generators.dtypes import epsilon, numpy_dtype
from ortfuzz.generators.operators.entries.searches import SLOTS
from ortfuzz.generators.signature import attribute_values
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.control_flow import Enter, known
from ortfuzz.oracles.reference.kernel import Undefined, Unevaluable, open_where
from ortfuzz.oracles.reference.kernels.reductions import softmax
from ortfuzz.oracles.reference.nodes import as_given
from ortfuzz.oracles.reference.tensor import Held, Tensor, why_arbitrary

# How far apart two scores must be, as a share of their size, in a decoder of single precision.
_MARGIN = 2.0**-14


class _Generation:
    """The sequences so far, `copies` rows for each prompt, and the state of the decoder that extends them."""

    def __init__(self, node: onnx.NodeProto, operands: list[Held], enter: Enter, copies: int = 1) -> None:
        self.attributes, self._operands, self._enter = attribute_values(node), operands, enter
        self._slots, self._copies, decoder = SLOTS[node.op_type], copies, self.attributes["decoder"]
        self.end, self.pad = self.attributes["eos_token_id"], self.attributes["pad_token_id"]
        self.sequences, self.longest = operands[0].values.repeat(copies, 0), self.number(1)
        self._prompt, self._ids, real = self.sequences.shape[1], self.sequences, self.sequences != self.pad
        self._positions, self._count = (real.cumsum(1) - 1) * real, real.sum(1, keepdims=True)
        mask = self.given(self._slots.attention_mask)
        self._mask = real if mask is None else mask.repeat(copies, 0)
        past, logits = (TensorType.from_proto(each.type) for each in (decoder.input[3], decoder.output[0]))
        empty = np.zeros((2, len(real), past.dims[2], 0, past.dims[4]), numpy_dtype(past.dtype))
        self._pasts, self.vocabulary = [Tensor.of(empty)] * (len(decoder.output) - 1), logits.dims[2]
        self._margin = max(_MARGIN, 16 * epsilon(empty.dtype))

    def given(self, slot: int) -> Array | None:
        return next((each.values for each in self._operands[slot : slot + 1] if each), None)

    def number(self, slot: int, default: float = 0) -> Any:
        return default if (values := self.given(slot)) is None else values.item()

    @property
    def length(self) -> int:
        return int(self.sequences.shape[1])

    def logits(self) -> Array:
        """Of each row's next token."""
        decoder = self.attributes["decoder"]
        graph = self.attributes.get("init_decoder", decoder) if self.length == self._prompt else decoder
        integers = (Tensor.of(each.astype(np.int32)) for each in (self._ids, self._positions, self._mask))
        logits, *self._pasts = results = known(self._enter(graph, [*integers, *self._pasts]))
        if why_arbitrary(results) or not np.isfinite(logits.values).all():
            raise Undefined(why_arbitrary(results) or "a logit is not finite")
        if logits.values.shape != (*self._ids.shape, self.vocabulary):
            raise Undefined("the decoder's logits do not fit its tokens")
        if any(each.values.shape[1:2] != self._ids.shape[:1] for each in self._pasts):
            raise Undefined("the decoder's state does not fit its tokens")
        return np.array(logits.values[:, -1])

    def steered(self, scores: Array) -> Array:
        """With repeated tokens penalized, and forbidden ones at minus infinity."""
        penalty = self.number(self._slots.repetition_penalty, 1)
        seen = (self.sequences[..., None] == np.arange(scores.shape[1])).any(1)
        scores = np.where(seen, np.where(scores < 0, scores * penalty, scores / penalty), scores)
        if 0 < (size := self.attributes.get("no_repeat_ngram_size", 0)) <= self.length:
            grams = np.lib.stride_tricks.sliding_window_view(self.sequences, size, 1)
            rows, starts = (grams[..., :-1] == self.sequences[:, None, self.length - size + 1 :]).all(2).nonzero()
            scores[rows, grams[rows, starts, -1]] = -np.inf
        if (allowed := self.given(self._slots.vocab_mask)) is not None:
            scores[:, allowed == 0] = -np.inf
        if (allowed := self.given(self._slots.prefix_vocab_mask)) is not None and self.length == self._prompt:
            scores[allowed.repeat(self._copies, 0) == 0] = -np.inf
        if self.length < self.number(2):
            scores[:, self.end] = -np.inf
        return scores

    def extend(self, parents: Array, tokens: Array) -> None:
        """Each row becomes that of its parent, with one more token."""
        self._ids, self._positions, self._count = tokens[:, None], self._count, self._count + 1
        self.sequences = np.hstack([self.sequences[parents], self._ids])
        self._mask = np.pad(self._mask, ((0, 0), (0, 1)), constant_values=1)
        self._pasts = [each._replace(values=each.values[:, parents]) for each in self._pasts]

    def is_clear(self, falling: Any) -> bool:
        """Whether scores are certain to be in this order. Only the last may be that of a forbidden token."""
        scores = np.asarray(falling)
        return bool((-np.diff(scores) > self._margin * np.maximum(np.abs(scores[:-1]), 1)).all())

    def padded(self, sequence: Array) -> Array:
        return np.pad(sequence, (0, self.longest - len(sequence)), constant_values=self.pad).astype(np.int32)


def _check(node: onnx.NodeProto, opset: int, operands: list[Held]) -> None:
    given = as_given(node, opset, operands)
    given.check()
    if not given.complete:
        raise Unevaluable("a search is modelled only over a plain decoder of GPT-2's form")


def _greedy_search(node: onnx.NodeProto, opset: int, operands: list[Held], enter: Enter) -> list[Held]:
    """The token that ends a sequence is written as padding."""
    _check(node, opset, operands)
    state = _Generation(node, operands, enter)
    rows = np.arange(len(state.sequences))
    ended, unsettled = np.zeros(len(rows), bool), np.zeros((len(rows), state.longest), bool)
    while state.length < state.longest and not ended.all():
        scores = state.steered(state.logits())
        unsettled[~ended & [not state.is_clear(np.sort(row)[:-3:-1]) for row in scores], state.length :] = True
        ended |= scores.argmax(1) == state.end
        state.extend(rows, np.where(ended, state.pad, scores.argmax(1)))
    return [Tensor.of(open_where(unsettled, np.stack([state.padded(each) for each in state.sequences])))]


class _Beams:
    """Those of one prompt, which are the `rows` of a generation. All but the first start with no chance."""

    def __init__(self, state: _Generation, rows: Array) -> None:
        self._state, self._rows, self._finished = state, rows, list[tuple[float, Array]]()
        self.totals, self.done, self.settled = np.where(rows == rows[0], 0.0, -np.inf), False, True

    def _score(self, total: float) -> float:
        return float(total / self._state.length ** self._state.number(5, 1.0))

    def _finish(self, total: float, row: int) -> None:
        self._finished.append((self._score(total), self._state.sequences[row]))
        self._finished.sort(key=lambda each: -each[0])

    def advance(self, totals: Array) -> list[tuple[int, int]]:
        """The parent and token of each new beam. An end counts only if it ranks as high as a beam must."""
        state, count, chosen = self._state, len(self._rows), list[tuple[int, int]]()
        if self.done:
            return [(row, state.pad) for row in self._rows]
        order = np.argsort(-totals, None)
        ranked = totals.ravel()[order]
        for rank, (beam, token) in enumerate(zip(*np.unravel_index(order, totals.shape), strict=True)):
            if token != state.end:
                self.totals[len(chosen)] = ranked[rank]
                chosen.append((self._rows[beam], int(token)))
            elif rank < count:
                self._finish(ranked[rank], self._rows[beam])
            if len(chosen) == count:
                break
        self.settled &= bool(np.isfinite(ranked[rank])) and state.is_clear(ranked[: rank + 2])
        if len(self._finished) >= count:
            worst, hope = self._finished[count - 1][0], self._score(ranked[0])
            early = bool(state.attributes.get("early_stopping"))
            self.done = early or worst >= hope
            # Where the best candidate is the worst finished one, the two scores are one number.
            self.settled &= early or worst == hope or state.is_clear([max(worst, hope), min(worst, hope)])
        return chosen

    def best(self, count: int) -> list[tuple[float, Array]]:
        for total, row in () if self.done else zip(self.totals, self._rows, strict=True):
            self._finish(total, row)
        self.settled &= self._state.is_clear([score for score, _ in self._finished[: count + 1]])
        return self._finished[:count]


def _beam_search(node: onnx.NodeProto, opset: int, operands: list[Held], enter: Enter) -> list[Held]:
    _check(node, opset, operands)
    state = _Generation(node, operands, enter, count := operands[3].values.item())
    rows = np.arange(len(state.sequences)).reshape(-1, count)
    prompts = [_Beams(state, each) for each in rows]
    scores = np.full((state.longest - state.length, *rows.shape, state.vocabulary), np.nan)
    for step in scores:
        if all(each.done for each in prompts):
            break
        steered, chosen = state.steered(np.log(softmax(state.logits()))), []
        for at, beams in enumerate(prompts):
            totals = steered[rows[at]] + beams.totals[:, None]
            step[at] = totals if beams.settled and not beams.done else np.nan
            chosen += beams.advance(totals)
        state.extend(*np.transpose(chosen))
    best = [each.best(state.number(4)) for each in prompts]
    sequences = np.array([[state.padded(sequence) for _, sequence in own] for own in best])
    unsettled = np.array([[not each.settled] for each in prompts])
    final = np.array([[score for score, _ in own] for own in best])
    dtype = np.float32 if state.given(5) is None else operands[5].dtype
    # The docs give no score to a forbidden token, to a beam that has not begun, or to a search that is over.
    floats = open_where(unsettled, final), open_where(~np.isfinite(scores), np.nan_to_num(scores, neginf=0))
    return [Tensor.of(open_where(unsettled[..., None], sequences)), *(Tensor.of(e.astype(dtype)) for e in floats)]


OPERATORS = {"BeamSearch": _beam_search, "GreedySearch": _greedy_search}
