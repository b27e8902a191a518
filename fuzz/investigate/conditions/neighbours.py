"""The cases that are one change from a reduced one, each with the words for what that change takes away."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from ortfuzz.fuzz.investigate.conditions.oddities import emptiness
from ortfuzz.fuzz.investigate.conditions.values import tamed
from ortfuzz.fuzz.investigate.conditions.wording import ASKED_FOR, GIVEN, NAMES_A_TYPE, UNNAMED, Condition, Names
from ortfuzz.fuzz.reduce.detail_passes import drop_attribute, drop_slot, feed_weight
from ortfuzz.generators.capabilities import Capabilities
from ortfuzz.generators.case import Case, Settings
from ortfuzz.generators.dtypes import FLOAT, INT8, INT32, INT64, dtype_name, is_float, numpy_dtype, onnx_dtype
from ortfuzz.generators.editing import Change, edited, keep_only
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.protos import all_nodes, copy_of, domain_of, opsets, subgraphs
from ortfuzz.generators.signature import attribute_values
from ortfuzz.generators.steps import STEPS
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Array, Value

_LONG_AXIS, _MANY_AXES = 8, 5


class Neighbour(NamedTuple):
    """`condition` holds for the reduced case, and not for the one that `changed` gives."""

    condition: Condition
    changed: Callable[[], Case]

    def make(self) -> Case:
        """With outputs of the type and rank that they now have."""
        case = self.changed()
        model = copy_of(case.model)
        del model.graph.value_info[:]
        types = case_types(Case(copy_of(model), case.feeds)).types
        for value in (each for each in model.graph.output if each.type.HasField("tensor_type")):
            if (known := types.get(value.name)) and known.dtype and known.shape is not None:
                value.CopyFrom(known.declare(value.name, sizes=False))
            for dim in value.type.tensor_type.shape.dim:
                dim.Clear()
        return Case(model, case.feeds, case.settings)


class Neighbourhood:
    """`leaves` are the tensors that the case feeds or holds."""

    def __init__(self, case: Case, build: Capabilities) -> None:
        self._case, self._build, self._graph = case, build, case.model.graph
        weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in self._graph.initializer}
        inputs = {value.name for value in self._graph.input}
        fed = {name: v for name, v in (case.feeds or {}).items() if name in inputs and isinstance(v, np.ndarray)}
        self.leaves: dict[str, Array] = weights | fed
        self.names = Names(case.model, build)

    def telling(self) -> list[Iterator[Neighbour]]:
        """By kind, those that say the most first. Each attribute is a kind, and so are the values of each tensor."""
        values = [self._values(name) for name in self.leaves]
        attributes = [iter([each]) for each in self._attributes()]
        slots = self._slots()
        rest = [
            self._types(),
            self._outputs(),
            self._shared(),
            self._rare_rank(),
            self._left_out(),
            self._older_opset(),
        ]
        # The slots have a second turn, since a bug between two optional inputs takes both.
        return [self._settings(), self.filled(), *attributes, *values, slots, *rest, slots]

    def vague(self) -> list[Iterator[Neighbour]]:
        """These often lead round a bug, by taking another kernel or leaving less to go wrong."""
        broadcast, *others = self.shapes()
        return [broadcast, self._constants(), *others, self._negative(), self._newest_opset()]

    def shapes(self) -> list[Iterator[Neighbour]]:
        return [self._broadcast(), self._ranks(list(self.leaves)[:3]), self.sizes()]

    def _edit(self, condition: Condition, change: Change) -> Neighbour:
        return Neighbour(condition, partial(edited, self._case, change))

    def _leaf(self, name: str, predicate: str, arrays: Mapping[str, Array]) -> Neighbour:
        return self._edit(self.names.leaf(name, predicate), partial(_set_leaves, arrays))

    def _settings(self) -> Iterator[Neighbour]:
        def without(**changes: object) -> Callable[[], Case]:
            return partial(replace, self._case, settings=replace(settings, **changes))  # type: ignore[arg-type]

        settings: Settings = self._case.settings
        for step in settings.steps:
            others = tuple(each for each in settings.steps if each != step)
            yield Neighbour(Condition(STEPS[step].words, ""), without(steps=others))
        for group in ("config", "attributes", "cuda_options", "environment"):
            entries = getattr(settings, group)
            for key, value in entries.items():
                rest = {other: entries[other] for other in entries if other != key}
                yield Neighbour(Condition(key, f"is {value}"), without(**{group: rest}))

    def filled(self) -> Iterator[Neighbour]:
        empty = {name: array for name, array in self.leaves.items() if not array.size}
        if condition := emptiness(self.names, self.leaves):
            for size in (1, 2):
                shapes = {name: [each or size for each in array.shape] for name, array in empty.items()}
                filled = {name: np.full(shapes[name], is_float(a.dtype)).astype(a.dtype) for name, a in empty.items()}
                yield self._edit(condition, partial(_set_leaves, filled))

    def _values(self, name: str) -> Iterator[Neighbour]:
        return (self._leaf(name, f"has {what}", {name: array}) for what, array in tamed(self.leaves[name]))

    def _negative(self) -> Iterator[Neighbour]:
        for name, array in self.leaves.items():
            if is_float(array.dtype) and (array < 0).any():
                yield self._leaf(name, "has a negative value", {name: np.asarray(np.abs(array))})

    def _attributes(self) -> Iterator[Neighbour]:
        for index, node in enumerate(self._graph.node):
            specs = getattr(self.names.signature(node), "attribute_specs", {})
            for position, (name, value) in enumerate(attribute_values(node).items()):
                condition = self.names.attribute(node, name, value)
                if name in specs and not specs[name].required:
                    yield self._edit(condition, partial(drop_attribute, index, position))
                elif name in NAMES_A_TYPE and value != FLOAT:
                    yield self._edit(condition, partial(_make_float, index, position))

    def _left_out(self) -> Iterator[Neighbour]:
        def spell_out(name: str, value: object, model: onnx.ModelProto, _: dict[str, Value]) -> None:
            model.graph.node[0].attribute.append(onnx.helper.make_attribute(name, value))

        for node in self._graph.node if len(self._graph.node) == 1 else ():
            for name, spec in getattr(self.names.signature(node), "attribute_specs", {}).items():
                # A list of floats seldom has a default, and its length is in the spec's prose.
                plain = [spec.default] if spec.default else [[1.0] * n for n in (1, 2, 3)] * (spec.type == "FLOATS")
                for value in () if name in attribute_values(node) else plain:
                    condition = Condition(name, "is left out", node.op_type, f"no {name}")
                    yield self._edit(condition, partial(spell_out, name, value))

    def _slots(self) -> Iterator[Neighbour]:
        for index, node in enumerate(self._graph.node):
            if not any(subgraphs(node)):
                yield from self._output_slots(index, node)
                yield from self._input_slots(index, node)

    def _output_slots(self, index: int, node: onnx.NodeProto) -> Iterator[Neighbour]:
        def name_it(slot: int, model: onnx.ModelProto, _: dict[str, Value]) -> None:
            model.graph.node[index].output[slot] = f"unused_{slot}"

        for slot, name in reversed(list(enumerate(node.output))):
            if not name:
                yield self._edit(self.names.slot(node, "output", slot, UNNAMED), partial(name_it, slot))
            else:
                yield from self._dropped(index, "output", slot, ASKED_FOR)

    def _input_slots(self, index: int, node: onnx.NodeProto) -> Iterator[Neighbour]:
        for slot, name in reversed(list(enumerate(node.input))):
            if name or slot == len(node.input) - 1:
                yield from self._dropped(index, "input", slot, GIVEN if name else UNNAMED)
        if len(self._graph.node) == 1 and len(self.names.formals(node, "input")) == len(node.input) + 1:
            condition = self.names.slot(node, "input", len(node.input), "is left out")
            yield self._edit(condition, lambda model, _: model.graph.node[index].input.append(""))

    def _dropped(self, index: int, side: str, slot: int, state: str) -> Iterator[Neighbour]:
        node = self._graph.node[index]
        if slot and self.names.formal(node, side, slot).option == "Optional":
            yield self._edit(self.names.slot(node, side, slot, state), partial(drop_slot, index, side, slot))

    def _types(self) -> Iterator[Neighbour]:
        for dtype in dict.fromkeys(onnx_dtype(array.dtype) for array in self.leaves.values()):
            own = {name: array for name, array in self.leaves.items() if onnx_dtype(array.dtype) == dtype}
            for other in (
                () if dtype == FLOAT else (FLOAT, INT32 if dtype == INT64 else INT64, *[INT8] * (dtype == INT32))
            ):
                numbers = {name: np.ones(a.shape) if a.dtype == object else a for name, a in own.items()}
                with np.errstate(all="ignore"):
                    arrays = {name: array.astype(numpy_dtype(other)) for name, array in numbers.items()}
                yield self._leaf(next(iter(own)), f"is {dtype_name(dtype)}", arrays)

    def _outputs(self) -> Iterator[Neighbour]:
        def hide(name: str, model: onnx.ModelProto, _: dict[str, Value]) -> None:
            keep_only(model.graph.output, lambda value: value.name != name)

        shown, read = {v.name for v in self._graph.output}, {name for node in self._graph.node for name in node.input}
        for node in self._graph.node:
            for name in (each for each in node.output if each in shown and each in read):
                condition = Condition(f"the result of {node.op_type}", "is also a graph output")
                yield self._edit(condition, partial(hide, name))

    def _shared(self) -> Iterator[Neighbour]:
        def unshare(index: int, slot: int, model: onnx.ModelProto, feeds: dict[str, Value]) -> None:
            inputs = model.graph.node[index].input
            array, inputs[slot] = self.leaves[inputs[slot]], "copy"
            model.graph.input.append(TensorType.of(array).declare("copy"))
            feeds["copy"] = array

        for index, node in enumerate(self._graph.node):
            for slot, name in enumerate(node.input):
                if name in node.input[:slot] and name in self.leaves and name in (self._case.feeds or {}):
                    condition = self.names.slot(node, "input", slot, f"is also {self.names.leaf(name, GIVEN).subject}")
                    yield self._edit(condition, partial(unshare, index, slot))

    def _broadcast(self) -> Iterator[Neighbour]:
        """All operands at once, and then each alone, since a pattern's scalars have to stay scalars."""
        tensors = {name: array for name, array in self.leaves.items() if array.ndim}
        try:
            shape = np.broadcast_shapes(*(array.shape for array in tensors.values()))
        except ValueError:
            return
        smaller = {name: np.broadcast_to(a, shape).copy() for name, a in self.leaves.items() if a.shape != shape}
        for arrays in [smaller] * (len(smaller) > 1) + [{name: array} for name, array in smaller.items()]:
            name = next(iter(arrays))
            # That a pattern's own data is broadcast is the doing of the operand which is wider.
            is_data, own = len(self._graph.node) > 1 and name in self._graph.node[0].input[:1], self.leaves[name].shape
            wider = [each for each, array in tensors.items() if np.broadcast_shapes(own, array.shape) != own]
            said = (wider[0], "is wider than the data") if is_data else (name, "is broadcast")
            yield self._leaf(*said, arrays)

    def _constants(self) -> Iterator[Neighbour]:
        for index, tensor in enumerate(self._graph.initializer):
            yield self._edit(self.names.leaf(tensor.name, "is constant"), partial(feed_weight, index))

    def _rare_rank(self) -> Iterator[Neighbour]:
        """Data with fewer than two axes, a vector in a product, or an axis of size 1 that the reducer had to leave."""
        nodes = self._graph.node
        factors = [name for node in nodes if "MatMul" in node.op_type for name in node.input[1:2]]
        main = [name for name in (*(nodes[0].input[:1] if nodes else ()), *factors) if name in self.leaves]
        yield from self._ranks([name for name in main if self.leaves[name].ndim < 2])
        names_no_axis = len(nodes) == len(self.leaves) == 1 and not any("ax" in e.name for e in nodes[0].attribute)
        for name, array in self.leaves.items() if names_no_axis else ():
            if array.ndim > 2 and len(array) == 1:
                yield self._leaf(name, f"has {array.ndim} axes", {name: array[0]})

    def _ranks(self, names: Sequence[str]) -> Iterator[Neighbour]:
        for name, array in ((name, self.leaves[name]) for name in names):
            rank = ["is a scalar", "has one axis"][array.ndim] if array.ndim < 2 else f"has {array.ndim} axes"
            alike = {key: each[None] for key, each in self.leaves.items() if each.shape == array.shape}
            changes = [{name: array[..., None]}, {name: array[None]}, alike] if array.ndim < _MANY_AXES - 1 else []
            changes += [{name: array[0]}, {name: array[..., 0]}] if array.ndim >= _MANY_AXES and array.size else []
            yield from (self._leaf(name, rank, arrays) for arrays in changes)

    def sizes(self) -> Iterator[Neighbour]:
        """Kernels work in vectors and blocks, and what is left over takes code of its own."""
        longest = sorted({size for array in self.leaves.values() for size in array.shape} - {0}, reverse=True)
        for size in longest[:1]:
            for step in (step for step in (2, 4, 16) if size % step and size > step):
                what = "an axis of odd size" if step == 2 else f"an axis that is no multiple of {step}"
                yield self._resized(size, size + -size % step, what)
        for size in longest[:2]:
            yield self._resized(size, size // 2 if size > _LONG_AXIS else size + 1, f"an axis of size {size}")

    def _resized(self, size: int, other: int, what: str) -> Neighbour:
        arrays = {
            name: np.resize(array, [other if each == size else each for each in array.shape])
            for name, array in self.leaves.items()
            if size in array.shape
        }
        return self._leaf(next(iter(arrays)), f"has {what}", arrays)

    def _older_opset(self) -> Iterator[Neighbour]:
        """The last one in which an operator of the case has another version."""
        signatures = (self.names.signature(node) for node in all_nodes(self._case.model) if not domain_of(node))
        return self._at_opset(max((each.since for each in signatures if each), default=1) - 1)

    def _newest_opset(self) -> Iterator[Neighbour]:
        return self._at_opset(self._build.max_opset)

    def _at_opset(self, version: int) -> Iterator[Neighbour]:
        def change(model: onnx.ModelProto, _: dict[str, Value]) -> None:
            next(each for each in model.opset_import if not domain_of(each)).version = version

        if (own := opsets(self._case.model).get("")) and version not in (0, own):
            yield self._edit(Condition("the opset", f"is {own}"), change)


def _set_leaves(arrays: Mapping[str, Array], model: onnx.ModelProto, feeds: dict[str, Value]) -> None:
    for tensor in (each for each in model.graph.initializer if each.name in arrays):
        tensor.CopyFrom(numpy_helper.from_array(arrays[tensor.name], tensor.name))
    for value in (each for each in model.graph.input if each.name in arrays and each.name in feeds):
        before, feeds[value.name] = feeds[value.name], arrays[value.name]
        if np.shape(before) == arrays[value.name].shape:  # type: ignore[arg-type]
            # Its free sizes stay free, since fixing them is a second change.
            value.type.tensor_type.elem_type = onnx_dtype(arrays[value.name].dtype)
        else:
            value.CopyFrom(TensorType.of(arrays[value.name]).declare(value.name))


def _make_float(index: int, position: int, model: onnx.ModelProto, _: dict[str, Value]) -> None:
    model.graph.node[index].attribute[position].i = FLOAT
