"""Makes a case out of part of another's graph."""

from collections.abc import Collection, Iterable

import onnx
from onnx import numpy_helper

from ortfuzz.fuzz.reduce.values import Values
from ortfuzz.generators.case import Case
from ortfuzz.generators.editing import tidied
from ortfuzz.generators.protos import reads
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Value


def shell(model: onnx.ModelProto) -> onnx.ModelProto:
    """A model with the same versions and functions, and an empty graph."""
    empty = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    empty.graph.name = model.graph.name or "g"
    return empty


class Cutter:
    """Makes cases out of parts of one case. A cut edge becomes a typed input, and a loose end an output."""

    def __init__(self, case: Case, values: Values) -> None:
        graph = case.model.graph
        self._case, self._values, self._nodes = case, values, graph.node
        self._inputs = {value.name: value for value in graph.input}
        self._outputs = {value.name: value for value in graph.output}
        self._notes = {value.name: value for value in graph.value_info}
        self._weights = {tensor.name: tensor for tensor in graph.initializer}

    def keep(self, indices: Iterable[int], *, constants: Collection[str] = (), exposed: Collection[str] = ()) -> Case:
        """Cut values in `constants` become initializers; kept values in `exposed` become outputs."""
        model, feeds = shell(self._case.model), dict(self._case.feeds or {})
        graph = model.graph
        graph.node.extend(self._nodes[index] for index in indices)
        produced = {name: None for node in graph.node for name in node.output if name}
        needed = {name: None for node in graph.node for name in reads(node)}
        for name in needed:
            if name in self._weights:
                graph.initializer.append(self._weights[name])
            if name in self._inputs:
                graph.input.append(self._inputs[name])
            elif name not in produced and name not in self._weights:
                self._add_leaf(graph, feeds, name, name in constants)
        for node in graph.node:
            names = [name for name in node.output if name]
            wanted = [name for name in names if name in self._outputs or name in exposed]
            if not wanted and not any(name in needed for name in names):
                wanted = names[:1]
            graph.output.extend(
                self._outputs.get(name) or self._values.type(name).declare(name, sizes=False) for name in wanted
            )
        graph.value_info.extend(self._notes[name] for name in produced if name in self._notes)
        return tidied(self._case, model, feeds)

    def _add_leaf(self, graph: onnx.GraphProto, feeds: dict[str, Value], name: str, constant: bool) -> None:
        array = self._values.array(name)
        if constant:
            graph.initializer.append(numpy_helper.from_array(array, name))
        else:
            graph.input.append(TensorType.of(array).declare(name))
            feeds[name] = array
