"""Small algebraic rewrites on elementwise operators."""

from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from ortfuzz.generators.builder import POSITIVE, Builder, Value
from ortfuzz.generators.dtypes import BOOL, FLOAT, FLOAT16, INT64
from ortfuzz.generators.patterns import pattern


@pattern("DivMulFusion")
def times_reciprocal(g: Builder) -> Value:
    x = g.data(2, 3)
    return g.Mul(g.Div(g.scalar(1), g.input("divisor", *x.shape, span=POSITIVE)), x)


@pattern("FuseReluClip")
def clipped_relu(g: Builder) -> Value:
    return g.Clip(g.Relu(g.data(2, 3)), g.scalar(-1), g.scalar(1))


@pattern("NotWhereFusion")
def where_not(g: Builder) -> Value:
    x = g.data(2, 3)
    return g.Where(g.Not(g.input("condition", *x.shape, dtype=BOOL)), x, g.input("other", *x.shape))


def _relabelled(g: Builder, x: Value, **tables: Any) -> Value:
    """Each of `keys`, `values` and `default` is an attribute of its own type, or else a tensor."""
    as_tensors = g.option("the tables are tensors", False, True, theme="tensor attribute")
    attributes = {}
    for role, table in tables.items():
        array = np.atleast_1d(table)
        if as_tensors and table is not None:
            name = f"{role}_tensor"
            attributes[name] = helper.make_attribute(name, numpy_helper.from_array(array)).SerializeToString()
        elif table is not None:
            kind = {"i": "int64", "U": "string"}[array.dtype.kind]
            attributes[f"default_{kind}" if role == "default" else f"{role}_{kind}s"] = table
    return g.op("LabelEncoder", x, domain="ai.onnx.ml", **attributes)


@pattern("LabelEncoderFusion", dtypes=(INT64,), weight=2)
def relabelled_twice(g: Builder) -> Value:
    a, b, c, unknown = g.variant("the middle labels", ("a", "b", "c", "none"), (4, 5, 6, 9), theme="")
    fallback = g.option("the first default", unknown, b)
    labels = _relabelled(g, g.data(6, span=(0, 3)), keys=(0, 1, 2), values=(a, b, c), default=fallback)
    keys = g.option("the second keys", (a, b, c), (c, a, unknown))
    return _relabelled(g, labels, keys=keys, values=(5, 6, 7), default=g.option("the second default", -1, 7, None))


@pattern("CastFloat16Transformer", "FuseFp16InitializerToFp32NodeTransformer", dtypes=(FLOAT16, FLOAT))
def half_precision_chain(g: Builder) -> Value:
    x = g.data(2, 3)
    return g.Softmax(g.Mul(g.Tanh(g.Add(x, g.weight("bias", *x.shape[-1:]))), g.scalar(2)))


@pattern("BiasSoftmaxFusion", cuda_only=True, weight=4)
def biased_softmax(g: Builder) -> Value:
    x = g.data(2, 3, 2, 4)
    return g.Softmax(g.Add(x, g.input("bias", x.shape[0], *(1,) * (len(x.shape) - 2), x.shape[-1])), axis=-1)


@pattern("BiasDropoutFusion", cuda_only=True, weight=4)
def biased_dropout(g: Builder) -> list[Value]:
    x = g.data(2, 3, 4)
    kept, mask = g.multi(
        "Dropout", g.Add(x, g.weight("bias", x.shape[-1])), g.scalar(0.25, FLOAT), outputs=(True, True)
    )
    if g.variant("there is a residual", False, True, theme="residual"):
        kept = g.Add(kept, g.input("residual", *x.shape))
    return [g.Abs(kept), g.Not(mask)]
