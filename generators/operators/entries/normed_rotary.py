"""RMSNormRotary."""

from ortfuzz.generators.dtypes import BFLOAT16, FLOAT, FLOAT16
from ortfuzz.generators.operators import operator
from ortfuzz.generators.operators.entries.heads import BATCH, SCALAR
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Size


@operator("com.microsoft.RMSNormRotary", weight=8)
def normed_rotary(n: Node) -> None:
    batch, tokens, heads, stride = n.tensor(0, (BATCH, Size(most=33), Size(1, most=5), Size(1, least=2, most=1025)))
    width = n.argument("input_width", *(each for each in (stride // 2, 2, stride - 1, stride) if each > 1), default=0)
    width = width or stride
    start = n.argument("input_start", stride - width, (stride - width) // 2, default=0)
    n.require(0 <= start <= stride - width < stride, "the slice must be within the last axis")
    n.limit(width > 1024, "normalizes at most 1,024 channels", "contrib_ops/cuda/bert/rms_norm_rotary.cc", "cuda")
    rotated = n.argument("rotary_embedding_dim", 2, width // 2 * 2, max(width // 4 * 2, 2))
    n.require(0 < rotated <= width and rotated % 2 == 0, "an even number of channels must be rotated")
    n.require(n.argument("epsilon", 0.5, 1e-5, 0.0, default=0) >= 0, "epsilon must not be negative")
    n.flag("use_fp32_arithmetic")
    rows = (1, batch * tokens) if n.flag("flatten_batch") else (batch, tokens)
    n.output(0, (*rows, heads * width), FLOAT16 if n.flag("output_fp16") else BFLOAT16)
    n.output(1, (batch, tokens, heads, width), FLOAT)
    n.tensor(1, (width,))
    length, _ = n.tensor(
        4, n.tensor(3, (Size(1, least=rows[1], most=rows[1] + 130), rotated // 2), span=(-1, 1)), span=(-1, 1)
    )
    n.tensor(5, *SCALAR, within=(0, 1))

    def last(shape: tuple[int, ...]) -> int:
        """One id is that of the first token, and the others count up from it."""
        return length - (1 if len(shape) == 2 else max(rows[1], 1))

    ids = n.tensor(2, rows, *SCALAR, data=lambda rng, shape: rng.integers(last(shape) + 1, size=shape))
    n.require(((n.content(2) >= 0) & (n.content(2) <= last(ids))).all(), "the caches are too short")
