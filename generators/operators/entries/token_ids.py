"""ORT's operators that embed or hash runs of token ids."""

import numpy as np

from ortfuzz.generators.dtypes import FLOAT, INT32
from ortfuzz.generators.operators import operator
from ortfuzz.generators.operators.entries.heads import known
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Axes, Size
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array

_SHORT = Size(least=1, most=17)


@operator("com.microsoft.WordConvEmbedding")
def word_embedding(n: Node) -> None:
    letters, depth = n.tensor(3, (Size(least=2, most=17), _SHORT), dtype=FLOAT)
    filters, _, width, _ = n.tensor(1, (Size(least=1, most=33), 1, Size(1, most=5), depth), span=(-0.5, 0.5))
    n.tensor(2, (filters,), span=(-1, 1))

    def padded_words(rng: np.random.Generator, shape: Shape) -> Array:
        lengths = rng.integers(1, shape[1] + 1, (shape[0], 1)) * (rng.random((shape[0], 1)) < 0.9)
        return np.asarray(rng.integers(min(1, letters - 1), letters, shape) * (np.arange(shape[1]) < lengths))

    words = n.tensor(0, (Size(most=17), Size(width, most=17)), within=(0, letters - 1), data=padded_words)[0]
    n.output(0, (words, filters), FLOAT)
    for name, size in (("embedding_size", filters), ("conv_window_size", width), ("char_embedding_size", depth)):
        n.require(n.argument(name, size) in (None, -1, size), f"{name} must agree with the weights")


def _hashing(n: Node, tokens: Shape, batch: int, past: int) -> tuple[int, int]:
    """`past` is the slot of past_ids, from which on both operators have the same inputs. Returns a state's shape."""
    order, heads = n.argument("max_ngram_size", 3, 2, 4, 6), n.argument("n_head_per_ngram", 2, 1, 3)
    n.require(order >= 2 and heads >= 1, "max_ngram_size must be at least 2, and n_head_per_ngram positive")
    state, columns = (batch, order - 1), (order - 1) * heads
    n.output(0, (*tokens, columns))
    n.output(1, state)
    n.argument("pad_id", 0, 7, -1)
    n.flag("reset_on_eos")
    n.tensor(1, (Size(order, most=order + 2),))
    n.tensor(past, state, span=(0, 5))
    # Only the packed operator takes negative offsets, and lets their sums wrap.
    n.tensor(past + 1, (columns,), span=None if n.op.startswith("Varlen") else (0, 1000))
    n.tensor(past + 2, (Axes(each=Size(1, 1), most=0),), span=(0, 5))
    n.tensor(past + 3, tokens, data=lambda rng, shape: (rng.random(shape) < 0.3).cumsum(-1) % 3)
    n.tensor(2, (columns,), within=(1, np.inf), span=(1, n.choose("largest vocabulary", 1000, 3, 2**31 - 1)))
    sizes, offsets = known(n, 2), known(n, past + 1)
    if n.op == "NGramHashMapping" and sizes is not None and offsets is not None:
        beyond = (offsets.astype(object) + sizes.astype(object) - 1 > np.iinfo(sizes.dtype).max).any()
        source = "contrib_ops/cpu/bert/ngram_hash_mapping.cc"
        n.limit(beyond, "needs each id and its offset to fit the ids' type", source, "cpu")
    return state


def _ids(n: Node, *form: Size) -> Shape:
    return n.tensor(0, form, span=None if n.rarely("any ids", 4) else (0, 5))


@operator("com.microsoft.NGramHashMapping", exact=True)
def ngram_hashes(n: Node) -> None:
    tokens = _ids(n, Size(most=5), Size(most=65))
    _hashing(n, tokens, tokens[0], 3)


@operator("com.microsoft.VarlenNGramHashMapping", exact=True)
def packed_ngram_hashes(n: Node) -> None:
    (total,) = _ids(n, Size(least=1, most=65))

    def boundaries(rng: np.random.Generator, shape: Shape) -> list[int]:
        return [0, *sorted(rng.choice(np.arange(1, total), shape[0] - 2, replace=False)), total]

    batch = n.tensor(3, (Size(2, most=min(total, 5) + 1),), data=boundaries)[0] - 1
    state = _hashing(n, (total,), batch, 4)
    n.output(2, state, INT32)
    n.tensor(8, state, span=(0, 1), present=None if n.has(7) and n.has(4) else False)
    n.wants(2, None if n.has(7) else False)
    capacity = n.argument("state_update_capacity", 2, 1, 8, 0, default=0)
    n.require(0 <= capacity <= 8, "state_update_capacity must be from 0 to 8")
    n.output(3, (batch, capacity, state[1]))
    n.require(n.has(9, capacity > 0) == (capacity > 0), "capture_count must go with a state_update_capacity")
    n.tensor(9, (batch,), span=(-1, 10))
    starts = n.content(3)
    covers = starts[0] == 0 and starts[-1] == total and (np.diff(starts) > 0).all()
    n.require(covers, "cumulative_sequence_length must rise from 0 to the number of tokens")
