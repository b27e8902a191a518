"""Reshapes, slices and gathers that merge into one."""

from ortfuzz.generators.builder import Builder, Value
from ortfuzz.generators.dtypes import INT64
from ortfuzz.generators.patterns import pattern


@pattern("ReshapeFusion", opset=13, weight=3)
def computed_reshape(g: Builder) -> Value:
    x = g.data(2, 3, 4)
    x = g.declare(x, f"n{x.shape[0]}", *x.shape[1:])
    leading = g.Unsqueeze(g.Gather(g.Shape(x), indices=0), axes=[0])
    return g.Reshape(
        x, g.Concat(leading, g.constant("rest", [-1], INT64), g.constant("last", x.shape[-1:], INT64), axis=0)
    )


@pattern("ReshapeFusion", weight=3)
def reshape_chain(g: Builder) -> Value:
    x = g.data(2, 3, 4)
    first = g.variant("the first step", "Reshape", "Unsqueeze", "Flatten", theme="")
    if first == "Reshape":
        flat = g.Reshape(x, shape=(x.shape[-1], -1))
    else:
        flat = g.Unsqueeze(x, axes=[0]) if first == "Unsqueeze" else g.Flatten(x)
    # Zero means "copy this size" unless allowzero says otherwise.
    return g.Abs(g.Reshape(flat, shape=x.shape[::-1], allowzero=None if all(x.shape) else 1))


@pattern("SliceConcatToSpaceToDepthFusion", since="1.25")
def space_to_depth(g: Builder) -> Value:
    x = g.data(1, 2, 4, 4)
    corners = g.variant(
        "the corners' order", ((0, 0), (0, 1), (1, 0), (1, 1)), ((0, 0), (1, 0), (0, 1), (1, 1)), theme=""
    )
    return g.Concat(*(g.Slice(x, starts=at, ends=[2**63 - 1] * 2, axes=[2, 3], steps=[2, 2]) for at in corners), axis=1)


@pattern("GatherSliceToSplitFusion", weight=3)
def gathered_parts(g: Builder) -> list[Value]:
    x = g.Abs(g.data(2, 3, 2))
    g.require(x.shape[1] <= 5)
    how = g.variant("the parts are taken by", "Gather", "Slice", "both", theme="")

    def part(at: int) -> Value:
        if how == "Gather" or (how == "both" and at):
            return g.Gather(x, indices=at, axis=1)
        return g.Slice(x, starts=[at], ends=[at + 1], axes=[1])

    return [g.Abs(part(at)) for at in range(x.shape[1])]


@pattern("GatherToSliceFusion")
def gathered_range(g: Builder) -> Value:
    x = g.data(4, 3)
    start, step = g.option("(start, step)", (0, 1), (1, 2), (-3, 1), (3, -1), theme="range")
    limit = g.option("the limit", 3, 0, -1, 1, theme="range")
    g.require(all(-x.shape[0] <= index < x.shape[0] for index in range(start, limit, step)))
    indices = g.Range(g.scalar(start, INT64), g.constant("limit", limit, INT64, form="input"), g.scalar(step, INT64))
    return g.Gather(x, indices)
