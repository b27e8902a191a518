"""Nodes that do nothing, and constants that can be computed or shared ahead of time."""

from ortfuzz.generators.builder import POSITIVE, Builder, Value
from ortfuzz.generators.dtypes import BOOL, DOUBLE, FLOAT, FLOAT16, INT8, INT32, INT64, UINT8, dtype_name, dtype_named
from ortfuzz.generators.patterns import pattern

_CAST_TARGETS = tuple(map(dtype_name, (DOUBLE, FLOAT16, FLOAT, INT32, INT64, INT8, UINT8, BOOL)))


@pattern("EliminateIdentity", weight=1)
def identity(g: Builder) -> Value:
    return g.Identity(g.Abs(g.data(2, 3)))


@pattern("EliminateSlice")
def whole_slice(g: Builder) -> Value:
    return g.Abs(g.Slice(g.Abs(g.data(2, 3)), starts=[0], ends=[2**63 - 1]))


@pattern("UnsqueezeElimination", opset=11, weight=1)
def unsqueezed_constant(g: Builder) -> Value:
    x = g.data(2, 3)
    return g.Add(x, g.Unsqueeze(g.weight("w", *x.shape[-1:]), axes=[0]))


@pattern("EliminateDropout", weight=1)
def dropout(g: Builder) -> Value:
    return g.Abs(g.Dropout(g.Abs(g.data(2, 3))))


@pattern("ExpandElimination")
def idle_expand(g: Builder) -> Value:
    x = g.Abs(g.data(2, 1, 3))
    return g.Abs(g.Expand(x, shape=g.option("the target shape", x.shape, (1, *x.shape), x.shape[-1:], (1,))))


@pattern("CastElimination", weight=1)
def idle_cast(g: Builder) -> Value:
    return g.Abs(g.Cast(g.Abs(g.data(2, 3)), to=g.dtype))


def _casts(g: Builder) -> Value:
    x = g.data(2, 3, span=(0, 3))
    for which in ("the first Cast's type", "the second Cast's type"):
        x = g.Cast(x, to=dtype_named(g.variant(which, *_CAST_TARGETS, theme="attribute to")))
    return x


@pattern("RemoveDuplicateCastTransformer")
def cast_pair(g: Builder) -> Value:
    return _casts(g)


@pattern("CastChainElimination", config={"optimization.enable_cast_chain_elimination": "1"}, since="1.23")
def cast_chain(g: Builder) -> Value:
    return g.Identity(g.Cast(_casts(g), to=g.dtype))


@pattern("PreShapeNodeElimination", weight=1)
def shape_of_cast(g: Builder) -> Value:
    x = g.data(2, 3)
    return g.Shape(g.Cast(g.declare(x, f"n{x.shape[0]}", *x.shape[1:]), to=INT32))


@pattern("NoopElimination")
def neutral_operand(g: Builder) -> Value:
    op = g.variant("the operator", "Add", "Sub", "Mul", "Div", theme="")
    return g.Abs(g.op(op, g.Abs(g.data(2, 3, span=POSITIVE)), g.scalar(1 if op in ("Mul", "Div") else 0)))


@pattern("ConstantSharing")
def equal_constants(g: Builder) -> Value:
    x = g.data(2, 3)
    values = [1, 2, 3, 4, 5, 6, 7, 8, 9][: x.shape[-1]]
    return g.Mul(g.Add(x, g.constant("a", values)), g.constant("b", values))


@pattern("CommonSubexpressionElimination")
def twin_nodes(g: Builder) -> Value:
    x = g.data(3, 3)
    op = g.variant("the operator", "Abs", "LeakyRelu", "Softmax", "Transpose", "ReduceMax", "Dropout", theme="")
    return g.Add(g.op(op, x), g.op(op, x))


@pattern("ConstantFolding", weight=4)
def constant_subgraph(g: Builder) -> list[Value]:
    x = g.data(2, 3)
    w = g.weight("w", *x.shape)
    operators = "Abs Add Transpose Split TopK Unique Dropout MaxPool LayerNormalization Shape Where CumSum".split()
    match g.variant("the folded operator", *operators, theme=""):
        case "Add":
            folded = [g.Add(w, g.weight("v", *x.shape[-1:]))]
        case "Split":
            folded = g.multi("Split", w, outputs=(True, True), axis=-1, split=[1, x.shape[-1] - 1])
        case "TopK":
            folded = g.multi("TopK", w, outputs=(True, True), K=[1])
        case "Unique":
            folded = [g.Unique(w)]
        case "MaxPool":
            folded = [g.MaxPool(g.Reshape(w, shape=(1, 1, -1)), kernel_shape=[2])]
        case "LayerNormalization":
            folded = [g.LayerNormalization(w, g.weight("scale", *x.shape[-1:]))]
        case "Shape":
            folded = [g.Cast(g.Shape(x), to=g.dtype)]
        case "Where":
            folded = [g.Where(g.weight("mask", *x.shape, dtype=BOOL), w, g.scalar(1))]
        case "CumSum":
            folded = [g.CumSum(w, axis=-1)]
        case op:
            folded = [g.op(op, w)]
    return [g.Add(x, g.ReduceMax(folded[0], keepdims=0)), *map(g.Identity, folded)]


@pattern("FreeDimensionOverrideTransformer", weight=1, sealed=True)
def free_dimension(g: Builder) -> Value:
    x = g.data(2, 3)
    g.configure(free_dimensions={"batch": str(x.shape[0])})
    return g.Reshape(g.Abs(g.declare(x, "batch", *x.shape[1:])), g.Shape(x))
