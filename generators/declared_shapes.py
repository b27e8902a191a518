"""The shapes that a model declares for its values. ORT plans and optimizes by them, so they have to be true."""

from collections.abc import Mapping

import onnx

from ortfuzz.generators.protos import all_graphs, copy_of
from ortfuzz.generators.tensor_type import Shape, TensorType


def misdeclared(graph: onnx.GraphProto, shapes: Mapping[str, Shape]) -> str | None:
    """The first declaration that the values' real `shapes` belie."""
    producers = {name: node for node in graph.node for name in node.output}

    def described(name: str) -> str:
        maker = f" from {producers[name].op_type}" if name in producers else ""
        return f"{name!r}{maker}, of shape {list(shapes[name])}"

    sizes: dict[str, tuple[int, str]] = {}
    for value in (each for each in (*graph.input, *graph.value_info, *graph.output) if each.name in shapes):
        declared, shape = TensorType.from_proto(value.type), shapes[value.name]
        if not declared.fits(TensorType(0, shape)):
            return f"{described(value.name)}, is declared with shape {list(declared.dims)}"
        for dim, size in zip(value.type.tensor_type.shape.dim, shape, strict=False):
            first, other = sizes.setdefault(dim.dim_param, (size, value.name))
            if dim.dim_param and first != size:
                return (
                    f"the dimension {dim.dim_param!r} is {first} in {described(other)}, "
                    f"and {size} in {described(value.name)}"
                )
    return None


def undeclared(model: onnx.ModelProto, shapes: Mapping[str, Shape]) -> onnx.ModelProto:
    """The same model, with no dimension's name, and no size that the real `shapes` belie."""
    model = copy_of(model)
    for graph in all_graphs(model.graph):
        for value in (*graph.input, *graph.value_info, *graph.output):
            shape = shapes.get(value.name) if graph is model.graph else None
            if not TensorType.from_proto(value.type).fits(TensorType(0, shape)):
                value.type.CopyFrom(TensorType(value.type.tensor_type.elem_type, (-1,) * len(shape or ())).proto())
            for dim in (each for each in value.type.tensor_type.shape.dim if each.dim_param):
                dim.ClearField("dim_param")
    return model
