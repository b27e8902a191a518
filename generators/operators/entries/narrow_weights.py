"""Products with weights in float8 or float4, and the int8 operators that take cuBLASLt's layouts."""

import math

import numpy as np

from ortfuzz.generators.dtypes import FLOAT, FLOAT16, INT8
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import SOME, Axes, Size

_SCALE = (0.02, 0.5)
_ROWS, _TILES_OF_32 = 1, 2


@operator(
    "com.microsoft.MatMulBlockQuantizedFp8Weight com.microsoft.MatMulBlockQuantizedFp4Weight", specials=Specials.SPREAD
)
def block_scaled_product(n: Node) -> None:
    packed = "Fp4" in n.op
    block = n.argument("block_size", 32, 16, 128, 8, default=16 if packed else 128)
    n.require(block > 0, "block_size must be positive")
    per_element, bias_slot = (2, 5) if packed else (1, 4)
    a = n.tensor(0, (Axes(most=3), Size(multiple=per_element, least=1)), (Axes(most=3), Size(multiple=32, least=32)))
    columns = n.tensor(1, (Size(least=1), a[-1] // per_element), span=(0, 255) if packed else (-2, 2))[0]
    # As bytes, these are the float8 values from 1/8 to 4.
    n.tensor(2, (columns, -(-a[-1] // block)), span=(0x20, 0x48) if packed else _SCALE)
    for slot in range(3, bias_slot):
        n.tensor(slot, (), (1,), span=_SCALE)
    n.tensor(bias_slot, (columns,))
    n.output(0, (*a[:-1], columns))


@operator("com.microsoft.QuantizeWithOrder com.microsoft.DequantizeWithOrder")
def ordered_quantization(n: Node) -> None:
    quantizes = n.op == "QuantizeWithOrder"
    floats, integers = ("order_input", "order_output") if quantizes else ("order_output", "order_input")
    n.assume(n.argument(floats, _ROWS) == _ROWS)
    order = n.argument(integers, _ROWS, _TILES_OF_32)
    n.assume(order in (_ROWS, _TILES_OF_32))
    x = n.tensor(0, (Axes(least=1, most=3), Size(multiple=32 if order == _TILES_OF_32 else 1)))
    source = "contrib_ops/cuda/quantization/qordered_ops/qordered_qdq_impl.cu"
    n.limit(math.prod(x) % 4, "converts elements only in fours", source, "cuda")
    n.tensor(1, (), span=_SCALE)
    n.output(0, x, INT8 if quantizes else n.argument("to", n.output_dtype(0, FLOAT, FLOAT16)))


@operator("com.microsoft.QOrderedGelu")
def ordered_gelu(n: Node) -> None:
    n.output(0, n.tensor(0, (Axes(), SOME)))
    for slot in (1, 2):
        n.tensor(slot, (), data=lambda rng, _: np.round(rng.uniform(0.01, 0.1), 3))
