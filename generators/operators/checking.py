"""Reads an entry against a node that is given: the validator's direction."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.dtypes import onnx_dtype
from ortfuzz.generators.operators import entry_for
from ortfuzz.generators.operators.node import Node, Operand, Place, Undescribed, Wanted
from ortfuzz.generators.operators.shapes import ANY_SHAPE, Axes, Broadcast, Form, Size, fits, in_words
from ortfuzz.generators.protos import to_array
from ortfuzz.generators.signature import standard_signature
from ortfuzz.generators.tensor_type import Shape, TensorType
from ortfuzz.generators.value import Value

T = TypeVar("T")


def operand_of(value: Value) -> Operand:
    if isinstance(value, np.ndarray):
        return Operand(onnx_dtype(value.dtype), value.shape, value)
    tensors = [item for item in value if isinstance(item, np.ndarray)] if isinstance(value, list) else None
    if tensors is None:
        return Operand(0)
    return Operand(onnx_dtype(tensors[0].dtype) if tensors else 0, items=tuple(item.shape for item in tensors))


def static_operand(tensor: TensorType | None) -> Operand | None:
    if tensor is None:
        return None
    return Operand(tensor.dtype, tensor.dims, None if tensor.values is None else tensor.array())


class Given(Node):
    """`complete` says whether the whole entry was applied."""

    is_drawn = False

    def __init__(
        self,
        op: str,
        domain: str,
        opset: int,
        attributes: Mapping[str, Any],
        inputs: Sequence[Operand | None],
        outputs: Sequence[bool],
    ) -> None:
        super().__init__(op, domain, opset, standard_signature(op, domain, opset))
        self._attributes, self._inputs, self._outputs = attributes, list(inputs), outputs
        self.complete = False

    def check(self) -> None:
        """Raises InvalidGraph if the node breaks a rule."""
        entry = entry_for(self.domain, self.op)
        try:
            if entry:
                entry.describe(self)
                self.complete = True
        except InvalidGraph as error:
            raise InvalidGraph(f"{self.op}: {error}") from None
        except (Undescribed, ArithmeticError, LookupError, TypeError, ValueError):
            # An entry works out its choices as it goes. A node for which it has none is not thereby at fault.
            return

    def forget(self, slots: Sequence[int]) -> None:
        """The values of those inputs, but not their shapes."""
        self._inputs = [e._replace(array=None) if e and at in slots else e for at, e in enumerate(self._inputs)]

    def sequence(self, place: Place, shapes: Sequence[Shape]) -> list[Shape]:
        operand = self.operand(place)
        if operand is None or operand.items is None:
            raise Undescribed
        return list(operand.items)

    def value(self, place: Place, *, filled: bool = False, keys: Sequence[Any] = ()) -> None:
        pass

    def has(self, place: Place, present: bool | None = None) -> bool:
        return self.operand(place) is not None

    def variadic(self, *counts: int) -> range:
        return range(len(self.signature.inputs) - 1 if self.signature else 0, len(self._inputs))

    def argument(
        self, place: Place, *choices: Any, default: Any = None, present: bool | None = None, dtype: int = 0
    ) -> Any:
        if self._is_attribute(place):
            value = self._attributes.get(str(place), self._default(place, default))
            return to_array(value) if isinstance(value, onnx.TensorProto) else value
        if not self.has(place):
            return default
        array = self.content(place)
        if choices and isinstance(choices[0], np.ndarray):
            return array
        if choices and not isinstance(choices[0], list | tuple):
            self.require(array.size == 1, f"{self._name(place)} must be one value")
            return array.item()
        return array.ravel().tolist()

    def wants(self, slot: int, present: bool | None = None) -> bool:
        return any(self._outputs[slot : slot + 1])

    def output_count(self, *counts: int) -> int:
        return len(self._outputs)

    def output_dtype(self, slot: int = 0, *among: int) -> int:
        return 0

    def choose(self, name: str, *choices: T) -> T:
        return choices[0]

    def shape(self, name: str, form: Form = ANY_SHAPE) -> Shape:
        if isinstance(form, Broadcast):
            return form.other
        sizes = [size for item in form for size in ([item.each] * item.low if isinstance(item, Axes) else [item])]
        return tuple(max(size.low, size.least, size.multiple) if isinstance(size, Size) else size for size in sizes)

    def rng(self, name: str) -> np.random.Generator:
        return np.random.default_rng(0)

    def _tensor(self, slot: int, wanted: Wanted) -> Operand:
        operand = self._inputs[slot]
        if operand is None or operand.items is not None or not operand.dtype:
            raise Undescribed
        if not any(fits(operand.shape, form) for form in wanted.forms):
            allowed = " or ".join(dict.fromkeys(map(in_words, wanted.forms)))
            raise InvalidGraph(f"{self._name(slot)} has shape {list(operand.shape)}, and must have {allowed}")
        if wanted.within and operand.array is not None and operand.array.size:
            low, high = wanted.within
            inside = low <= float(operand.array.min()) and float(operand.array.max()) <= high
            self.require(inside, f"the values of {self._name(slot)} must be from {low:g} to {high:g}")
        return operand

    def operand(self, place: Place) -> Operand | None:
        slot = self.slot(place)
        return self._inputs[slot] if slot is not None and slot < len(self._inputs) else None

    def _name(self, place: Place) -> str:
        if isinstance(place, str):
            return place
        return self.signature.inputs[min(place, len(self.signature.inputs) - 1)] if self.signature else f"input {place}"
