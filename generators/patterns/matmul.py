"""Matrix products, and what is folded into them."""

from ortfuzz.generators.builder import POSITIVE, Builder, Value
from ortfuzz.generators.dtypes import FLOAT, FLOAT16, UINT8
from ortfuzz.generators.patterns import pattern

_GEMM_ACTIVATIONS = "Relu Sigmoid Tanh LeakyRelu HardSigmoid Elu Selu Softplus Softsign ThresholdedRelu".split()


def batch_normalized(g: Builder, x: Value) -> Value:
    channels = x.shape[1]
    learned = [g.weight(name, channels) for name in ("scale", "shift", "mean")]
    return g.BatchNormalization(x, *learned, g.weight("variance", channels, span=POSITIVE))


def four_bit_product(
    g: Builder, x: Value, columns: int, name: str, bits: int = 0, blocks: tuple[int, int] = (16, 32)
) -> Value:
    """MatMulNBits, with options that all its nodes in a pattern share, and some that this one has alone."""
    block = g.option("block_size", *blocks)
    if g.option(f"{name} has another block size", False, True, theme="unequal projections"):
        block = sum(blocks) - block
    bits = bits or (g.option("bits", 4, 8) if g.build.since("1.23") else 4)
    count = -(-x.shape[-1] // block)
    packed = g.weight(f"{name}_packed", columns, count, block * bits // 8, dtype=UINT8, span=(0, 255))
    layout = (columns * count,) if g.option("the scales are flat", False, True, theme="") else (columns, count)
    scales = g.weight(f"{name}_scales", *layout, span=(0.02, 0.06) if bits < 8 else (0.002, 0.004))
    others_have_zeros = g.option("there are zero points", False, True, theme="zero points")
    differs = g.option(f"{name} differs in having zero points", False, True, theme="unequal projections")
    zero_points = None
    if others_have_zeros != differs:
        zero_points = g.weight(f"{name}_zeros", columns * -(-count * bits // 8), dtype=UINT8, span=(0, 255))
    biased = g.option(f"{name} has a bias", False, True, theme="MatMulNBits bias")
    bias = g.weight(f"{name}_bias", columns) if biased else None
    sizes = {"K": x.shape[-1], "N": columns, "bits": bits, "block_size": block}
    return g.contrib("MatMulNBits", x, packed, scales, zero_points, None, bias, name=name, **sizes)


def _weights(g: Builder, x: Value) -> Value:
    return g.weight("w", x.shape[-1], g.size("columns", 4))


@pattern("MatMulAddFusion", weight=3)
def matmul_add(g: Builder) -> Value:
    x = g.data(2, 3)
    product = g.MatMul(x, _weights(g, x))
    return g.Add(product, g.weight("bias", *product.shape[-1:]))


@pattern("GemmSumFusion")
def gemm_sum(g: Builder) -> Value:
    x = g.data(3, 3)
    product = g.Gemm(x, _weights(g, x))
    return g.Sum(product, g.input("addend", *product.shape))


@pattern("GemmTransposeFusion", weight=3)
def transposed_gemm(g: Builder) -> Value:
    side = g.variant("the Transpose is on", "A", "B", "the result", theme="")
    a = g.data(3, 3)
    a = g.Transpose(a, perm=[1, 0]) if side == "A" else a
    columns = g.size("columns", 3)
    if side == "B":
        b = g.Transpose(g.input("b", columns, a.shape[1]), perm=[1, 0])
    else:
        b = g.weight("b", a.shape[1], columns)
    product = g.Gemm(a, b)
    return g.Transpose(product, perm=[1, 0]) if side == "the result" else product


@pattern("GemmActivationFusion")
def gemm_activation(g: Builder) -> Value:
    x = g.data(2, 3)
    return g.op(g.variant("the activation", *_GEMM_ACTIVATIONS), g.Gemm(x, _weights(g, x)), name="activation")


@pattern("MatMul_BatchNormalization_Fusion")
def matmul_batch_norm(g: Builder) -> Value:
    x = g.data(4, 3)
    product = g.MatMul(x, _weights(g, x))
    between = g.option("the node between them", "nothing", "Reshape", "Transpose")
    if between == "Transpose":
        product = g.Transpose(product)
    elif between == "Reshape":
        product = g.Reshape(product, shape=(-1, product.shape[-1], 1))
    return batch_normalized(g, product)


@pattern("MatmulTransposeFusion", weight=3)
def transposed_matmul(g: Builder) -> Value:
    x = g.data(3, 3, 3)
    *batch, rows, columns = range(len(x.shape))
    moves_batch = g.variant("the Transpose moves the first axis", False, True, theme="attribute perm")
    turned = g.Transpose(x, perm=[*range(1, columns), 0, columns] if moves_batch else [*batch, columns, rows])
    if g.variant("the Transpose is on", "A", "B", theme="") == "A":
        return g.MatMul(turned, g.input("b", *turned.shape[:-2], turned.shape[-1], g.size("columns", 2)))
    return g.MatMul(g.input("a", *turned.shape[:-2], g.size("rows", 2), turned.shape[-2]), turned)


@pattern("MatMulScaleFusion", weight=3)
def scaled_matmul(g: Builder) -> Value:
    side = g.variant("the scale is on", "A", "B", "the result", theme="")
    op = g.variant("scaling", "Mul", "Div", theme="")

    def scaled(value: Value, here: str) -> Value:
        return g.op(op, value, g.scalar(2), name="scaling") if side == here else value

    x = g.data(2, 3)
    b = g.input("b", x.shape[-1], g.size("columns", 4), span=POSITIVE)
    return scaled(g.MatMul(scaled(x, "A"), scaled(b, "B")), "the result")


@pattern("MatMulNBitsFusion", dtypes=(FLOAT, FLOAT16))
def four_bit_matmul_add(g: Builder) -> Value:
    """Each width of weight has kernels of its own, and some of those take only a language model's whole tiles."""
    bits = g.variant("bits", 4, 8, 2, theme="") if g.build.since("1.24") else 0
    if g.variant("the weights fill whole tiles", False, True, theme=""):
        product = four_bit_product(g, g.data(2, 128), 128, "product", bits, (32, 64))
    else:
        product = four_bit_product(g, g.data(2, 32), g.size("columns", 4), "product", bits)
    return g.Add(product, g.weight("addend", product.shape[-1]))
