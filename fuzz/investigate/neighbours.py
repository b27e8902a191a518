"""The cases that are one change from a reduced one, each with the words for what that change takes away."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from ortfuzz.fuzz.reduce.detail_passes import drop_attribute, drop_slot, feed_weight
from ortfuzz.fuzz.reduce.surgery import edited, keep_only
from ortfuzz.generators.capabilities import Capabilities
from ortfuzz.generators.case import Case, Settings
from ortfuzz.generators.dtypes import FLOAT, INT32, INT64, dtype_name, is_float, numpy_dtype, onnx_dtype
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.protos import all_nodes, copy_of, domain_of, opsets, reads, subgraphs
from ortfuzz.generators.signature import Signature, Slot, attribute_values
from ortfuzz.generators.steps import STEPS
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Array, Value

_SPELLED_CHARACTERS = 24
_LARGE_FLOAT, _LARGE_INTEGER, _LONG_AXIS = 500, 1 << 15, 8
_TINY_FLOAT = 1e-6


class Neighbour(NamedTuple):
    """`condition` holds for the reduced case, and not for the one that `changed` gives."""

    condition: str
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
    def __init__(self, case: Case, build: Capabilities) -> None:
        self._case, self._build, self._graph = case, build, case.model.graph
        weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in self._graph.initializer}
        inputs = {value.name for value in self._graph.input}
        fed = {name: v for name, v in (case.feeds or {}).items() if name in inputs and isinstance(v, np.ndarray)}
        self._leaves: dict[str, Array] = weights | fed

    def telling(self) -> list[Iterator[Neighbour]]:
        """By kind, those that say the most first."""
        kinds = (self._settings, self._empty, self._values, self._attributes, self._slots, self._types, self._outputs)
        return [kind() for kind in kinds]

    def vague(self) -> list[Iterator[Neighbour]]:
        """These often lead round a bug, by taking another kernel or leaving less to go wrong."""
        return [self._broadcast(), self._constants(), self._ranks(), self.sizes(), self._opsets()]

    def oddities(self, message: str) -> Iterator[str]:
        """What is rare about the case, though no valid neighbour may lack it. The reducer brings none of it about."""
        yield from (each.condition for each in self._empty())
        for node in all_nodes(self._case.model):
            absent = {*getattr(self._signature(node), "attribute_specs", ())} - {each.name for each in node.attribute}
            yield from (f"{name} is left out" for name in sorted(absent) if re.search(f"['\"]{name}['\"]", message))
            if "" in node.output:
                yield f'{self._slot(node, "output", [*node.output].index(""))} is named ""'
        if any(array.dtype == object for array in self._leaves.values()) and len(self._leaves) > 1:
            yield "it has a tensor of strings"
        captured = {name for node in self._graph.node for name in reads(node) if name not in node.input}
        for node in (each for each in self._graph.node if not captured.isdisjoint(each.output)):
            yield f"a subgraph reads the result of {node.op_type}"

    def _signature(self, node: onnx.NodeProto) -> Signature | None:
        domain = domain_of(node)
        return self._build.signature(node.op_type, domain, opsets(self._case.model).get(domain, 1))

    def _formal(self, node: onnx.NodeProto, side: str, slot: int) -> Slot:
        formals: Sequence[Slot] = getattr(self._signature(node), f"{side}_slots", ())
        return formals[min(slot, len(formals) - 1)] if formals else Slot(f"{side} {slot}", "", "Single")

    def _slot(self, node: onnx.NodeProto, side: str, slot: int) -> str:
        return self._of(node, self._formal(node, side, slot).name)

    def _of(self, node: onnx.NodeProto, part: str) -> str:
        return part if len(self._graph.node) == 1 else f"{node.op_type}'s {part}"

    def _role(self, leaf: str) -> str:
        uses = ((node, slot) for node in self._graph.node for slot, name in enumerate(node.input) if name == leaf)
        return next((self._slot(node, "input", slot) for node, slot in uses), "a value of the outer graph")

    def _with(self, arrays: Mapping[str, Array]) -> Callable[[], Case]:
        def change(model: onnx.ModelProto, feeds: dict[str, Value]) -> None:
            graph = model.graph
            for tensor in (each for each in graph.initializer if each.name in arrays):
                tensor.CopyFrom(numpy_helper.from_array(arrays[tensor.name], tensor.name))
            for value in (each for each in graph.input if each.name in arrays and each.name in feeds):
                feeds[value.name] = arrays[value.name]
                value.CopyFrom(TensorType.of(arrays[value.name]).declare(value.name))

        return partial(edited, self._case, change)

    def _settings(self) -> Iterator[Neighbour]:
        def without(**changes: object) -> Callable[[], Case]:
            return partial(replace, self._case, settings=replace(settings, **changes))  # type: ignore[arg-type]

        settings: Settings = self._case.settings
        for step in settings.steps:
            yield Neighbour(STEPS[step].words, without(steps=tuple(each for each in settings.steps if each != step)))
        for group in ("config", "cuda_options", "environment"):
            entries = getattr(settings, group)
            for key, value in entries.items():
                yield Neighbour(f"{key} is {value}", without(**{group: {k: entries[k] for k in entries if k != key}}))

    def _empty(self) -> Iterator[Neighbour]:
        empty = {name: array for name, array in self._leaves.items() if not array.size}
        for size in (1, 2) if empty else ():
            shapes = {name: [each or size for each in array.shape] for name, array in empty.items()}
            filled = {name: np.full(shapes[name], is_float(a.dtype)).astype(a.dtype) for name, a in empty.items()}
            yield Neighbour(f"{self._role(next(iter(empty)))} is empty", self._with(filled))

    def _values(self) -> Iterator[Neighbour]:
        for name, array in self._leaves.items():
            for what, marked in _remarkable(array):
                if marked.any():
                    tame = 1 + np.arange(array.size).reshape(array.shape) / array.size * is_float(array.dtype)
                    tamed = np.where(marked, tame.astype(array.dtype), array)
                    yield Neighbour(f"{self._role(name)} has {what}", self._with({name: tamed}))
                    break

    def _attributes(self) -> Iterator[Neighbour]:
        for index, node in enumerate(self._graph.node):
            values, signature = attribute_values(node), self._signature(node)
            optional = (
                [name for name, spec in signature.attribute_specs.items() if not spec.required] if signature else []
            )
            for position, attribute in (each for each in enumerate(node.attribute) if each[1].name in optional):
                value = values[attribute.name]
                text = f"{value:g}" if isinstance(value, float) else str(value)
                spelled = isinstance(value, int | float | str | list) and len(text) <= _SPELLED_CHARACTERS
                words = f"{self._of(node, attribute.name)} is {text if spelled else 'set'}"
                yield Neighbour(words, partial(edited, self._case, partial(drop_attribute, index, position)))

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
                words = f'{self._slot(node, "output", slot)} is named ""'
                yield Neighbour(words, partial(edited, self._case, partial(name_it, slot)))
            else:
                yield from self._dropped(index, "output", slot, "asked for")

    def _input_slots(self, index: int, node: onnx.NodeProto) -> Iterator[Neighbour]:
        for slot, name in reversed(list(enumerate(node.input))):
            if name or slot == len(node.input) - 1:
                yield from self._dropped(index, "input", slot, "given" if name else 'named ""')

    def _dropped(self, index: int, side: str, slot: int, state: str) -> Iterator[Neighbour]:
        node = self._graph.node[index]
        if slot and self._formal(node, side, slot).option == "Optional":
            change = partial(drop_slot, index, side, slot)
            yield Neighbour(f"{self._slot(node, side, slot)} is {state}", partial(edited, self._case, change))

    def _types(self) -> Iterator[Neighbour]:
        for dtype in dict.fromkeys(onnx_dtype(array.dtype) for array in self._leaves.values()):
            own = {name: array for name, array in self._leaves.items() if onnx_dtype(array.dtype) == dtype}
            for other in () if dtype == FLOAT else (FLOAT, INT32 if dtype == INT64 else INT64):
                numbers = {name: np.ones(a.shape) if a.dtype == object else a for name, a in own.items()}
                with np.errstate(all="ignore"):
                    arrays = {name: array.astype(numpy_dtype(other)) for name, array in numbers.items()}
                words = f"{self._role(next(iter(own)))} is {dtype_name(dtype)}"
                yield Neighbour(words, self._with(arrays))

    def _outputs(self) -> Iterator[Neighbour]:
        def hide(name: str, model: onnx.ModelProto, _: dict[str, Value]) -> None:
            keep_only(model.graph.output, lambda value: value.name != name)

        shown, read = {v.name for v in self._graph.output}, {name for node in self._graph.node for name in node.input}
        for node in self._graph.node:
            for name in (each for each in node.output if each in shown and each in read):
                words = f"the result of {node.op_type} is also a graph output"
                yield Neighbour(words, partial(edited, self._case, partial(hide, name)))

    def _broadcast(self) -> Iterator[Neighbour]:
        try:
            shape = np.broadcast_shapes(*(array.shape for array in self._leaves.values()))
        except ValueError:
            return
        if smaller := {name: np.broadcast_to(a, shape).copy() for name, a in self._leaves.items() if a.shape != shape}:
            yield Neighbour(f"{self._role(next(iter(smaller)))} is broadcast", self._with(smaller))

    def _constants(self) -> Iterator[Neighbour]:
        for index, tensor in enumerate(self._graph.initializer):
            words = f"{self._role(tensor.name)} is constant"
            yield Neighbour(words, partial(edited, self._case, partial(feed_weight, index)))

    def _ranks(self) -> Iterator[Neighbour]:
        for name, array in list(self._leaves.items())[:3]:
            rank = ["is a scalar", "has one axis"][array.ndim] if array.ndim < 2 else f"has {array.ndim} axes"
            alike = {key: each[None] for key, each in self._leaves.items() if each.shape == array.shape}
            changes = [{name: array[..., None]}, {name: array[None]}, alike] if array.ndim < 4 else []
            changes += [{name: array[0]}, {name: array[..., 0]}] if array.ndim > 4 and array.size else []
            for arrays in changes:
                yield Neighbour(f"{self._role(name)} {rank}", self._with(arrays))

    def sizes(self) -> Iterator[Neighbour]:
        """Kernels work in vectors and blocks, and what is left over takes code of its own."""
        for size in self._longest_axes()[:1]:
            for step in (step for step in (2, 4, 16) if size % step and size > step):
                yield self._resized(size, size + -size % step, f"an axis that is no multiple of {step}")
        for size in self._longest_axes()[:2]:
            yield self._resized(size, size // 2 if size > _LONG_AXIS else size + 1, f"an axis of {size}")

    def _longest_axes(self) -> list[int]:
        return sorted({size for array in self._leaves.values() for size in array.shape} - {0}, reverse=True)

    def _resized(self, size: int, other: int, what: str) -> Neighbour:
        arrays = {
            name: np.resize(array, [other if each == size else each for each in array.shape])
            for name, array in self._leaves.items()
            if size in array.shape
        }
        return Neighbour(f"{self._role(next(iter(arrays)))} has {what}", self._with(arrays))

    def _opsets(self) -> Iterator[Neighbour]:
        def at(version: int) -> Case:
            model = copy_of(self._case.model)
            next(each for each in model.opset_import if not each.domain).version = version
            return replace(self._case, model=model)

        own = opsets(self._case.model).get("")
        for version in sorted({own - 1, self._build.max_opset} - {own}) if own else ():
            yield Neighbour(f"the opset is {own}", partial(at, version))


def _remarkable(array: Array) -> list[tuple[str, Array]]:
    """The kinds of value that kernels get wrong, the rarest first, each with where the array has it."""
    if array.dtype in (object, bool):
        return []
    values = array.astype(np.float64)
    if not is_float(array.dtype):
        kinds = [("a large value", np.abs(values) >= _LARGE_INTEGER), ("a negative value", values < 0)]
        return [*kinds, *[("a zero", values == 0)] * (array.dtype == np.int64)]
    tied = np.full(array.shape, len(np.unique(values)) < values.size)
    kinds = [("a NaN", np.isnan(values)), ("an infinity", np.isinf(values))]
    kinds += [("a large value", np.abs(values) >= _LARGE_FLOAT), ("a zero", values == 0)]
    return [*kinds, ("a tiny value", np.abs(values) < _TINY_FLOAT), ("equal values", tied)]
