"""Operators on weights that are packed, several to a byte."""

import math
from typing import NamedTuple

import numpy as np

from ortfuzz.generators.dtypes import BFLOAT16, DOUBLE, FLOAT, FLOAT16, UINT8, UINT32, dtype_named, numpy_dtype
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.integer_products import left_forms
from ortfuzz.generators.operators.entries.quantization import WHOLE_RANGE, activations, is_narrow_float, scale
from ortfuzz.generators.operators.entries.vocabulary import when
from ortfuzz.generators.operators.node import Data, Node
from ortfuzz.generators.operators.shapes import ANY, Axes, Form, Size, drawn_as
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array

_DEPTHS = (32, 16, 64, 128, 256, 512, 1, 2, 7, 15, 17, 31, 33, 48, 63, 65, 80, 96, 127, 129, 160, 257, 300, 1024, 1031)
_COLUMNS = (2, 1, 1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 64, 65, 128, 129, 256)
_BLOCKS = (16, 32, 32, 64, 128, 256)
_ROWS = Size(most=129)
_INDICES: Form = (Axes(each=Size(most=9), most=3),)


class Layout(NamedTuple):
    """One block of a GGUF format. `halves` are the offsets of its half-precision scales."""

    name: str
    elements: int
    size: int
    halves: tuple[int, ...] = (0,)


# By GatherPacked's packed_type.
LAYOUTS = {
    2: Layout("q4_0", 32, 18),
    6: Layout("q5_0", 32, 22),
    8: Layout("q8_0", 32, 34),
    13: Layout("q5_k", 256, 176, (0, 2)),
    14: Layout("q6_k", 256, 210, (208,)),
    16: Layout("iq2_xxs", 256, 66),
    17: Layout("iq2_xs", 256, 74),
    18: Layout("iq3_xxs", 256, 98),
    20: Layout("iq4_nl", 32, 18),
    22: Layout("iq2_s", 256, 82),
    23: Layout("iq4_xs", 256, 136),
    42: Layout("q2_0", 64, 18),
}
PLAIN_TYPES = {0: FLOAT, 1: FLOAT16, 30: BFLOAT16}


def _block_size(n: Node, *choices: int, default: int | None = None, may_be_zero: bool = False) -> int:
    block: int = n.argument("block_size", *choices, default=default)
    legal = block & (block - 1) == 0 and (block >= 16 or (may_be_zero and not block))
    n.require(legal, "block_size must be a power of 2, from 16")
    return block


def _activations(n: Node, depth: int, columns: int) -> None:
    a = activations(n, 0, *left_forms(_ROWS, depth))
    n.output(0, (*a[:-1], columns))


def _signed_scales(rng: np.random.Generator, shape: Shape) -> Array:
    """A symmetric quantizer gives a block's scale the sign of its largest weight."""
    return np.asarray(rng.uniform(0.01, 0.1, shape) * rng.choice([1, 1, -1, 0], shape, p=[0.4, 0.3, 0.28, 0.02]))


@operator("com.microsoft.MatMulNBits", weight=30)
def matmul_nbits(n: Node) -> None:
    depth, columns = n.argument("K", *_DEPTHS), n.argument("N", *_COLUMNS)
    bits, block = n.argument("bits", 4, 4, 4, 8, 8, 2, default=4), _block_size(n, *_BLOCKS)
    blocks = -(-depth // block)
    _activations(n, depth, columns)
    # The fast kernels need them all when the session is made.
    constant = n.choose("every weight is constant", True, True, False)
    n.tensor(1, (columns, blocks, block * bits // 8), span=WHOLE_RANGE, constant=constant)
    n.tensor(2, (columns, blocks), (columns * blocks,), data=_signed_scales, constant=constant)
    if n.has(3):
        unpacked = n.choose("the zero points are floats", *[False] * (2 if bits == 4 else 9), True)
        packed = -(-blocks * bits // 8)
        drawn = blocks if unpacked else packed
        # Which of the two shapes is right is known once the type is.
        forms = [(columns, drawn_as(drawn)), (drawn_as(columns * drawn),)]
        span = (0, 2**bits - 1) if unpacked else WHOLE_RANGE
        zeros = n.tensor(3, *forms, dtype=n.dtype(0) if unpacked else UINT8, span=span, constant=constant)
        each = packed if n.dtype(3) == UINT8 else blocks
        n.require(zeros in ((columns, each), (columns * each,)), "each block must have one zero point")
    reordered = bits == 4 and n.rarely("the rows are reordered", 8)
    n.tensor(4, (depth,), (blocks * block,), within=(0, blocks - 1), present=reordered)
    n.tensor(5, (columns,), span=(-2, 2), constant=constant)
    n.argument("accuracy_level", 4, 4, 4, 1, 0, 2, 3)
    beyond = n.argument("weight_prepacked", 0) and n.dtype(0) == FLOAT
    source = "contrib_ops/cuda/quantization/matmul_nbits.h"
    n.limit(beyond, "takes prepacked weights only with half precision", source, "cuda")


@operator("com.microsoft.MatMulBnb4", specials=Specials.OVERFLOW_OPEN, weight=6)
def matmul_bnb4(n: Node) -> None:
    depth, columns, block = n.argument("K", *_DEPTHS), n.argument("N", *_COLUMNS), _block_size(n, *_BLOCKS)
    n.require(n.argument("quant_type", 1, 0) in (0, 1), "quant_type must be 0 or 1")
    n.flag("training_mode")
    _activations(n, *((depth, columns) if n.argument("transB", 1, 1, 1, 0, default=1) else (columns, depth)))
    n.tensor(1, ((depth * columns + 1) // 2,), span=WHOLE_RANGE)
    scale(n, 2, (-(-depth * columns // block),), about=1.0)


@operator("com.microsoft.MatMulFpQ4", weight=1)
def matmul_fp_q4(n: Node) -> None:
    """A block is a float scale, a byte for the zero point if there is one, and 32 values."""
    kind = n.argument("blk_quant_type", 0, 1, default=1)
    n.assume(kind in (0, 1))
    shape = n.argument(2, [n.choose("K", *_DEPTHS), n.choose("N", *_COLUMNS)])
    n.require(len(shape) == 2, "B must be a matrix")
    _activations(n, *shape)
    count = shape[1] * -(-shape[0] // 32)

    def blob(rng: np.random.Generator, _: Shape) -> Array:
        scales = _signed_scales(rng, (count, 1)).astype("<f4").view(np.uint8)
        return np.hstack([scales, rng.integers(16, size=(count, kind)), rng.integers(256, size=(count, 16))]).ravel()

    n.tensor(1, (count * (20 + kind),), data=blob)


@operator("com.microsoft.GatherBlockQuantized", specials=Specials.OVERFLOW_OPEN, weight=14)
def gather_block_quantized(n: Node) -> None:
    names = ("uint8", "uint8", "int4", "uint4", "int4", "uint4", "float8e4m3fn", "float8e5m2", "float4e2m1")
    name = n.choose("the data's type", *names, "float8e4m3fnuz", "float8e5m2fnuz")
    some = Size(least=1, most=129)
    form = (Axes(1, each=some, least=2, most=4),)
    data = n.tensor(0, form, dtype=dtype_named(name), span=None if "float" in name else WHOLE_RANGE)
    in_bytes, floats, rank = n.dtype(0) == UINT8, is_narrow_float(n.dtype(0)), len(data)
    bits = n.argument("bits", *((4, 8, 2) if in_bytes else (4,)), default=4)
    n.require(floats or bits == 4 or (in_bytes and bits in (2, 8)), "bits must fit the data's type")
    block = _block_size(n, 16, 16, 32, 64, *when(floats, 0), default=128, may_be_zero=floats)
    if in_bytes:
        along = n.argument("gather_axis", 0, -rank, default=0) % rank
        blocked = n.argument("quantize_axis", rank - 1, -1, default=1, present=rank != 2 or None) % rank
        n.require(along == 0 and blocked == rank - 1 > 0, "bytes are gathered on the first axis, in blocks on the last")
    else:
        along, blocked = n.axis("gather_axis", rank, default=0), n.axis("quantize_axis", rank, default=1)
    per_byte = 8 // bits if in_bytes else 1
    source = "contrib_ops/cuda/quantization/gather_block_quantized.cc"
    n.limit(blocked != rank - 1, "has blocks only along the last axis", source, "cuda")
    whole = (*data[:-1], data[-1] * per_byte)
    indices = n.tensor(1, _INDICES, span=(-data[along], data[along] - 1))
    blocks = tuple(-(-size // (block or max(size, 1))) if at == blocked else size for at, size in enumerate(whole))
    shared = [floats and at != blocked and n.choose(f"axis {at} shares its scales", False, True) for at in range(rank)]
    drawn = tuple(drawn_as(1 if one else size) for one, size in zip(shared, blocks, strict=True))
    scales = n.tensor(2, drawn, data=_signed_scales)
    n.output(0, (*whole[:along], *indices, *whole[along + 1 :]), n.dtype(2))
    fitting = (size == blocks[at] or (floats and at != blocked and size == 1) for at, size in enumerate(scales))
    n.require(all(fitting), "each block must have one scale")
    n.require(not (n.has(3, False if floats else None) and floats), "floats have no zero point")
    n.tensor(3, (*blocks[:-1], -(-blocks[-1] // per_byte)), span=WHOLE_RANGE)


def _blocks_of(layout: Layout) -> Data:
    def data(rng: np.random.Generator, shape: Shape) -> Array:
        blocks = rng.integers(256, size=(math.prod(shape) // layout.size, layout.size), dtype=np.uint8)
        for at in layout.halves:
            blocks[:, at : at + 2] = _signed_scales(rng, (len(blocks), 1)).astype("<f2").view(np.uint8)
        return blocks.reshape(shape)

    return data


def _bytes_of(dtype: int) -> Data:
    kind = numpy_dtype(dtype)
    return lambda rng, shape: rng.uniform(-2, 2, (shape[0], shape[1] // kind.itemsize)).astype(kind).view(np.uint8)


@operator("com.microsoft.GatherPacked", weight=8)
def gather_packed(n: Node) -> None:
    kind = n.argument("packed_type", *LAYOUTS, *PLAIN_TYPES)
    n.assume(kind in LAYOUTS or kind in PLAIN_TYPES)
    layout = LAYOUTS.get(kind) or Layout("", 1, numpy_dtype(PLAIN_TYPES[kind]).itemsize)
    width = n.argument("K", *(layout.elements * count for count in (1, 2, 3, 5, *when(kind in PLAIN_TYPES, 33))))
    n.require(width > 0 and width % layout.elements == 0, "K must be a whole number of blocks")
    data = _blocks_of(layout) if kind in LAYOUTS else _bytes_of(PLAIN_TYPES[kind])
    rows, _ = n.tensor(0, (Size(1, most=9), width // layout.elements * layout.size), data=data)
    indices = n.tensor(1, _INDICES, span=n.choose("the indices", (0, rows - 1), (0, rows - 1), (-2, rows + 1)))
    n.output(0, (*indices, width), n.argument("output_dtype", FLOAT, FLOAT, FLOAT16, BFLOAT16, default=BFLOAT16))


@operator("DequantizePacked")
def dequantize_packed(n: Node) -> None:
    layouts = {f"gguf:{each.name}": each for each in LAYOUTS.values()}
    name = n.argument("format", *layouts)
    n.assume(name in layouts)
    layout = layouts[name]
    rows = n.shape("the rows", (Axes(each=Size(most=3), most=2),))
    shape = n.argument("shape", [*rows, layout.elements * n.choose("the blocks in a row", 1, 2, 0)])
    n.require(shape and min(shape) >= 0 and shape[-1] % layout.elements == 0, "rows must be whole blocks")
    n.tensor(0, (math.prod(shape) // layout.elements * layout.size,), data=_blocks_of(layout))
    n.argument("output_dtype", FLOAT, FLOAT16, BFLOAT16, DOUBLE)


def _coding(n: Node, *, grouped: bool) -> tuple[int, int]:
    """The radix of the codes, and how many form a group."""
    bits = n.argument("bits", *range(1, 9), present=not grouped)
    radix = n.argument("radix", 3, 2, 5, 256, present=grouped)
    group = n.argument("group_size", 5, 1, 7, present=grouped)
    n.require((radix is None) == (group is None) != (bits is None), "either bits or radix and group_size are needed")
    n.require(bits is None or 1 <= bits <= 8, "bits must be from 1 to 8")
    radix, group = (radix, group) if bits is None else (2**bits, 1)
    n.require(2 <= radix <= 256 and 0 < group < 63 and radix**group < 2**63, "a group must fit in 63 bits")
    return radix, group


@operator("Pack", specials=Specials.DEFINED)
def pack(n: Node) -> None:
    radix, _ = _coding(n, grouped=n.choose("the codes are grouped", False, True))
    x = n.tensor(0, (Axes(1, each=Size(most=65)),), within=(0, radix - 1))
    n.axis("axis", len(x))
    n.argument("output_type", UINT8, UINT32)


@operator("Unpack", specials=Specials.DEFINED)
def unpack(n: Node) -> None:
    radix, group = _coding(n, grouped=n.choose("the codes are grouped", False, True))
    # With another radix, most words encode nothing. Those of one low bit always do.
    span = WHOLE_RANGE if radix & (radix - 1) == 0 else (0, 1)
    x = n.tensor(0, (Axes(each=Size(most=65)), ANY), span=span)
    words, word_bits = x[n.axis("axis", len(x))], 8 if n.dtype(0) == UINT8 else 32
    width = (radix**group - 1).bit_length()
    most = words * word_bits // width * group
    count = n.argument("count", most, max(most - 1, 0))
    n.require(count >= 0 and -(-(-(-count // group) * width) // word_bits) == words, "count must fit the words")
