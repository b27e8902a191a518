"""Normalizations."""

import math

from ortfuzz.generators.dtypes import DOUBLE, FLOAT, FLOATS, INT32
from ortfuzz.generators.operators import operator
from ortfuzz.generators.operators.entries.pools import leading_ones
from ortfuzz.generators.operators.entries.vocabulary import when
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import ANY, SOME, Axes, Broadcast, Size

_BATCH, _CHANNELS = Size(most=5), Size(most=65)


def _epsilon(n: Node) -> None:
    n.argument("epsilon", 0.01, 1e-6, 1e-12, 1.0, 0.0)


@operator("BatchNormalization", weight=12)
def batch_norm(n: Node) -> None:
    images = (_BATCH, _CHANNELS, Axes())
    x = n.tensor(0, *[images] * 15, *when(n.opset >= 9, (ANY,)))
    per_channel = n.argument("spatial", 0, 1, default=1) or n.opset < 7
    shape = (x[1:2] if per_channel else x[1:]) or (1,)
    for slot in (1, 2, 3):
        n.tensor(slot, shape)
    n.tensor(4, shape, span=n.choose("variances", (0.25, 4), (0.25, 4), (0, 1), (0, 1e-4), (0, 1e4)))
    _epsilon(n)
    n.argument("momentum", 0.5, 0.0, 1.0)
    training = n.flag("training_mode") if n.opset >= 14 else n.rarely("training")
    in_training = 3 if n.opset >= 14 else 5
    extras = [n.wants(slot, True) for slot in range(1, n.output_count(in_training if training else 1))]
    n.require(n.opset < 14 or training or not any(extras), "only training has further outputs")
    for slot in range(5):
        n.output(slot, shape if slot else x)


@operator("InstanceNormalization", weight=6)
def instance_norm(n: Node) -> None:
    x = n.tensor(0, (_BATCH, _CHANNELS, Axes(least=1)))
    n.limit(len(x) < 3, "needs a spatial axis", "core/providers/cpu/nn/instance_norm_helper.h")
    for slot in (1, 2):
        n.tensor(slot, x[1:2])
    _epsilon(n)


@operator("GroupNormalization", weight=6)
def group_norm(n: Node) -> None:
    x = n.tensor(0, (_BATCH, _CHANNELS._replace(least=1), Axes()))
    n.output(0, x)
    groups = n.argument("num_groups", *(count for count in (1, 2, 3, 4, 8, x[1]) if count and x[1] % count == 0))
    n.require(groups > 0 and x[1] % groups == 0, "channels must fit the groups")
    for slot in (1, 2):
        n.tensor(slot, x[1:2], *when(n.opset < 21, (groups,)))
    _epsilon(n)
    n.argument("stash_type", DOUBLE, FLOAT)


@operator("LayerNormalization", weight=16, opsets=(17, 17, 17, 16))
@operator("RMSNormalization SimplifiedLayerNormalization", weight=8)
def layer_norm(n: Node) -> None:
    x = n.tensor(0, (Axes(), ANY))
    axis = n.axis("axis", len(x), default=-1)
    source = "core/providers/cpu/nn/layer_norm_helper.h"
    n.limit(0 in x[axis:], "normalizes over no empty axis", source)
    dtype = () if n.rarely("a scale of any type") else n.dtype(0)
    for slot in (1, 2) if n.op == "LayerNormalization" else (1,):
        shape = n.tensor(slot, *[x[axis:]] * 3, Broadcast(x, one_way=True), dtype=() if slot == 2 else dtype)
        spread = n.has(slot) and math.prod(shape) != math.prod(x[axis:])
        n.limit(spread, "broadcasts a scale or a bias only in a few ways", source, until="1.24")
    _epsilon(n)
    stash = n.argument("stash_type", FLOAT, *when(n.op == "RMSNormalization", DOUBLE), default=FLOAT)
    n.output(0, x, n.dtype(1))
    for slot in (1, 2):
        n.output(slot, (*x[:axis], *(1,) * len(x[axis:])), stash)


@operator("com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization", weight=10)
def skip_layer_norm(n: Node) -> None:
    x = n.tensor(0, (_BATCH, ANY, SOME), (_BATCH, ANY, SOME), (ANY, SOME))
    n.require(n.dtype(0) in FLOATS, "the input must be a float")
    statistics = (*x[:-1], 1)
    for slot, shape in enumerate([x, statistics, statistics, x]):
        n.output(slot, shape, FLOAT if slot in (1, 2) else 0)
    n.tensor(1, x, x[-2:], (1, *x[-2:]) if len(x) == 3 else x)
    for slot in (2, 3, 4):
        n.tensor(slot, x[-1:])
    _epsilon(n)
    for slot in (1, 2):
        n.wants(slot, None if n.choose("may give statistics", False, False, True) else False)


@operator("com.microsoft.EmbedLayerNormalization", weight=8)
def embed_layer_norm(n: Node) -> None:
    rows = Size(least=1, most=33)
    unsized, source = n.wiring.unsized & {2, 3, 4, 5, 6}, "core/graph/contrib_ops/shape_inference_functions.cc"
    n.limit(unsized, "has to know the sizes of the weights when it loads", source)
    constant = not n.rarely("weights may be fed")
    words, hidden = n.tensor(2, (rows, Size(least=1, most=257)), constant=constant)
    ids = n.tensor(0, (_BATCH, Size(most=33)), within=(0, words - 1))
    for slot in (0, 2):
        n.output(slot, (*ids, hidden), n.dtype(2))
    n.output(1, ids[:1], INT32)
    length = 0 if n.has(8) else ids[1]
    positions = n.tensor(3, (Size(length, least=1, most=length + 9), hidden), constant=constant)[0]
    n.tensor(8, ids, (1, ids[1]), within=(0, positions - 1))
    n.require(n.has(1) == n.has(4, n.has(1)), "segment ids and their embedding come together")
    if n.has(1):
        n.tensor(1, ids, within=(0, n.tensor(4, (rows, hidden), constant=constant)[0] - 1))
    for slot in (5, 6):
        n.tensor(slot, (hidden,), constant=constant)
    n.tensor(7, ids, within=(0, 1), data=None if n.rarely("any mask") else leading_ones)
    _epsilon(n)
    n.argument("mask_index_type", int(n.wants(1)), present=None if n.wants(1) else True)


@operator("LpNormalization")
def lp_norm(n: Node) -> None:
    n.axis("axis", len(n.tensor(0, (Axes(), ANY))))
    n.require(n.argument("p", 1, 2) in (1, 2), "p must be 1 or 2")


@operator("MeanVarianceNormalization", weight=6, opsets=(13, 13, 9, 29))
def mean_variance_norm(n: Node) -> None:
    x = n.tensor(0, (Axes(least=1),), (_BATCH, _CHANNELS, ANY, ANY))
    n.output(0, x)
    n.assume(n.opset >= 9)
    n.axes("axes", len(x), present=True if len(x) < 4 else None)
    _epsilon(n)


@operator("LRN", weight=6)
def local_response_norm(n: Node) -> None:
    rank = n.choose("spatial axes", 1, 3, 0) if n.rarely("any rank") else 2
    n.tensor(0, (_BATCH, _CHANNELS, Axes(each=Size(most=17), least=rank, most=rank)))
    n.require(n.argument("size", *((2, 4) if n.rarely("an even size") else (3, 1, 5, 9))) > 0, "size must be positive")
    n.argument("alpha", 1.0, 0.01, 4.0)
    n.argument("beta", 0.5, 1.0, 2.0)
    n.argument("bias", 2.0, 0.5, 0.01)
