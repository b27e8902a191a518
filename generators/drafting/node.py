"""Reads an entry to draw a new node: the generator's direction."""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.drafting.choices import Choices
from ortfuzz.generators.drafting.data import drawn_data
from ortfuzz.generators.drafting.kernels import FLOAT, element, type_proto
from ortfuzz.generators.drafting.scope import CONSTANT, FED, Held, Scope
from ortfuzz.generators.drafting.shape_arithmetic import computed
from ortfuzz.generators.drafting.sizes import MAX_ELEMENTS, drawn_shape
from ortfuzz.generators.dtypes import dtype_named, numpy_dtype
from ortfuzz.generators.operators import Key, Specials, entry_for
from ortfuzz.generators.operators.node import Node, Operand, Place, Wanted
from ortfuzz.generators.operators.shapes import ANY_SHAPE, Form, fits
from ortfuzz.generators.signature import Signature, Slot
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Value

T = TypeVar("T")
_ANY = Wanted([ANY_SHAPE])


class Drafted(Node):
    """`stem` starts the names of its values."""

    signature: Signature

    def __init__(self, scope: Scope, choices: Choices, key: Key, signature: Signature, stem: str) -> None:
        super().__init__(key[1], key[0], scope.opsets[key[0]], signature)
        self.scope, self.choices, self.stem = scope, choices, stem
        self.types = scope.kernels.bindings(key, signature)
        self.inputs: dict[int, Held] = {}
        self.attributes: dict[str, onnx.AttributeProto] = {}
        self.outputs = len(signature.outputs)
        self._present: dict[tuple[str, int], bool] = {}
        self._arguments: dict[Place, Any] = {}

    def sequence(self, place: Place, shapes: Sequence[Shape]) -> list[Shape]:
        slot = self.slot(place) or 0
        options = [each for each in self.types.options(self._formal(slot).type) if each.startswith("seq(tensor")]
        fitting = [each for each in self.scope.pool if each.type in options and each.operand.items is not None]
        if not self._reused(slot, fitting):
            spelling = self._bind(self._formal(slot), options)
            self._leaf(slot, spelling, self._tensors(self._label(slot), spelling, shapes), [FED])
        return list(self.inputs[slot].operand.items or ())

    def value(self, place: Place, *, filled: bool = False, keys: Sequence[Any] = ()) -> None:
        slot = self.slot(place) or 0
        if not self.has(slot):
            return
        options = self.types.options(self._formal(slot).type)
        if keys:
            key = "string" if isinstance(keys[0], str) else "int64"
            options = tuple(each for each in options if each.startswith(f"map({key},"))
        # Nothing tells whether an optional of the graph's holds a value.
        fitting = [each for each in self.scope.pool if each.type in options and not (filled and "opt" in each.type)]
        if not self._reused(slot, [] if keys else fitting):
            spelling = self._bind(self._formal(slot), options)
            value = self._any_value(self._label(slot), spelling, filled, keys)
            self._leaf(slot, spelling, value, [FED, FED, CONSTANT] if spelling.startswith("tensor") else [FED])

    def has(self, place: Place, present: bool | None = None) -> bool:
        slot, formals = self.slot(place), self.signature.input_slots
        if slot is None or not formals or (slot >= len(formals) and formals[-1].option != "Variadic"):
            return False
        return self._is_there("input", slot, self._formal(slot), present)

    def variadic(self, *counts: int) -> range:
        start = len(self.signature.inputs) - 1
        return range(start, start + self.choices.pick("option", "inputs", counts))

    def argument(
        self, place: Place, *choices: Any, default: Any = None, present: bool | None = None, dtype: int = 0
    ) -> Any:
        if place not in self._arguments:
            if self._is_attribute(place):
                value = self._attribute(str(place), choices, present)
            else:
                value = self._small_input(place, choices, present, dtype)
            self._arguments[place] = self._default(place, default) if value is None else value
        return self._arguments[place]

    def wants(self, slot: int, present: bool | None = None) -> bool:
        formals = self.signature.output_slots
        # A node with no output at all would test nothing.
        only = slot == self.outputs - 1 and not any(self._present.get(("output", at), True) for at in range(slot))
        formal = formals[min(slot, len(formals) - 1)]
        return slot < self.outputs and self._is_there("output", slot, formal, True if only else present)

    def output_count(self, *counts: int) -> int:
        self.outputs = self.choices.pick("option", "outputs", counts)
        return self.outputs

    def output_dtype(self, slot: int = 0, *among: int) -> int:
        formal = self.signature.output_slots[slot]
        return dtype_named(element(self._bind(formal, self._of_dtypes(self.types.options(formal.type), among))))

    def choose(self, name: str, *choices: T) -> T:
        self.require(choices, f"there is no choice of {name}")
        # A switch or a word is a form of the operator. A number is mostly a size, and names no cause.
        is_word, is_switch = isinstance(choices[0], str), isinstance(choices[0], bool)
        theme = re.sub(r" -?\d+", "", name) + " {}" * is_word if is_word or is_switch else ""
        return self.choices.pick("option", name, choices, theme)

    def shape(self, name: str, form: Form = ANY_SHAPE) -> Shape:
        return drawn_shape(self.choices, name, form)

    def rng(self, name: str) -> np.random.Generator:
        return self.choices.rng(name)

    def _formal(self, slot: int) -> Slot:
        return self.signature.input_slots[min(slot, len(self.signature.inputs) - 1)]

    def _label(self, slot: int) -> str:
        formal = self._formal(slot)
        return f"{formal.name}{slot}" if formal.option == "Variadic" else formal.name

    def operand(self, place: Place) -> Operand | None:
        held = self.inputs.get(-1 if (slot := self.slot(place)) is None else slot)
        return held.operand if held else None

    def _is_there(self, side: str, slot: int, formal: Slot, present: bool | None) -> bool:
        if formal.option != "Optional":
            return True
        if (side, slot) not in self._present:
            usual = (side, slot) == ("output", 0)
            words = f"{'without' if usual else 'with'} {formal.name}"
            options = (usual, not usual, *[usual] * 2 * usual) if present is None else (present,)
            self._present[side, slot] = self.choices.pick("slot", f"{side} {formal.name}", options, words)
        return self._present[side, slot]

    def _of_dtypes(self, options: Sequence[str], dtypes: Sequence[int]) -> list[str]:
        return [each for each in options if not dtypes or dtype_named(element(each)) in dtypes]

    def _bind(self, formal: Slot, options: Sequence[str]) -> str:
        self.require(options, f"no type fits {formal.name}")
        weighted = [*options, *[FLOAT] * (1 + len(options) // 4) * (FLOAT in options)]
        favoured = [each for each in options if element(each) in self.scope.kernels.favoured]
        weighted += favoured * (len(weighted) // len(favoured)) if favoured else []
        name = f"type {formal.type}"
        spelling = self.choices.pick("dtype", name, weighted, always=True)
        self.choices.rename(name, f"dtype {_family(spelling)}")
        self.types.bind(formal.type, spelling)
        return spelling

    def _reused(self, slot: int, fitting: Sequence[Held]) -> bool:
        """In a free graph, a node's first input comes from the graph if it can, and later ones sometimes."""
        names: list[str | None] = [each.name for each in reversed(fitting)] if self.scope.free else []
        favoured = [None] * len(names) if self.inputs else names[:1] * 2
        names = [*favoured, *names] or [None]
        name = self.choices.pick("edge", f"{self._label(slot)} from", names)
        if name is not None:
            self.inputs[slot] = next(each for each in fitting if each.name == name)
            self.types.bind(self._formal(slot).type, self.inputs[slot].type)
        return name is not None

    def _leaf(self, slot: int, spelling: str, value: Value, forms: Sequence[str], *, shared: bool = False) -> Operand:
        label = self._label(slot)
        form = self.choices.pick("form", f"{label} form", forms, f"{{}} {label}")
        name = f"{self.stem}{label}"
        if form != FED:
            self.choices.hold(label)
        if form in (FED, CONSTANT):
            self.inputs[slot] = self.scope.leaf(name, spelling, value, form, shared=shared)
        else:
            assert isinstance(value, np.ndarray)
            self.inputs[slot] = computed(self.scope, self.choices, name, value)
        return self.inputs[slot].operand

    def _tensor(self, slot: int, wanted: Wanted) -> Operand:
        if slot in self.inputs:
            self.require(any(fits(self.inputs[slot].operand.shape, form) for form in wanted.forms), "shapes differ")
            return self.inputs[slot].operand
        formal, label = self._formal(slot), self._label(slot)
        if formal.option == "Variadic" and wanted.dtypes:
            # An entry names the types of a variadic input only where they may differ.
            self.types.bound.pop(formal.type, None)
        options = self._of_dtypes([e for e in self.types.options(formal.type) if e.startswith("tensor")], wanted.dtypes)
        any_values = not (wanted.within or wanted.span or wanted.data or wanted.constant)
        fitting = [
            each
            for each in (self.scope.pool if any_values and self.scope.free else ())
            if each.type in options and each.static
            if any(fits(each.operand.shape, form, drawable=True) for form in wanted.forms)
        ]
        if self._reused(slot, fitting):
            return self.inputs[slot].operand
        spelling = self._bind(formal, options)
        at = self.choices.pick("shape", f"{label} shape", range(len(wanted.forms)), f"shape of {label}")
        shape = drawn_shape(self.choices, label, wanted.forms[at])
        self.require(min(shape, default=0) >= 0 and math.prod(shape) <= MAX_ELEMENTS, "tensors must be small")
        # With many inputs, some one would nearly always spoil every result.
        entry = entry_for(self.domain, self.op)
        open_anyway = entry is not None and entry.specials in (Specials.OPEN, Specials.SPREAD)
        plainer = min(slot, len(self.signature.inputs) - 2 + open_anyway, 3) if slot else 0
        dtype = dtype_named(element(spelling))
        data = partial(drawn_data, name=label, dtype=dtype, shape=shape, wanted=wanted, plainer=max(plainer, 0))
        # A constant weight is packed when the session is made, and so takes other code than one that is fed.
        forms = [CONSTANT] if wanted.constant else [FED, CONSTANT] if slot else [*[FED] * 7, CONSTANT]
        operand = self._leaf(slot, spelling, data(self.choices), forms, shared=any_values)
        self.choices.may_redraw(label, self.inputs[slot].name, data)
        return operand

    def _attribute(self, name: str, choices: Sequence[Any], present: bool | None) -> Any:
        spec = self.signature.attribute_specs[name]
        absences = 0 if spec.required or present else 1 + len(choices) // 3
        options = [None] if present is False and not spec.required else [*[None] * absences, *choices]
        self.require(options, f"there is no choice of {name}")
        named = spec.type == "STRING" and len(set(choices)) > 1 and all(str(each).isidentifier() for each in choices)
        value = self.choices.pick("attribute", name, options, f"attribute {name}{' {}' * named}")
        if value is not None:
            self.attributes[name] = _attribute_proto(name, value, spec.type)
        return list(value) if isinstance(value, tuple) else value

    def _small_input(self, place: Place, choices: Sequence[Any], present: bool | None, dtype: int) -> Any:
        slot = self.slot(place)
        if slot is None or not self.has(slot, present if choices else False):
            return None
        self.require(choices, f"there is no choice of {place}")
        formal, label = self._formal(slot), self._label(slot)
        options = [each for each in self.types.options(formal.type) if each.startswith("tensor")]
        spelling = self._bind(formal, self._of_dtypes(options, [dtype] * bool(dtype)))
        choice = self.choices.pick("option", label, choices)
        array = np.array(choice, numpy_dtype(dtype_named(element(spelling))))
        computable = self.scope.free and array.dtype == np.int64 and array.ndim < 2 and 0 < array.size <= 8
        self._leaf(slot, spelling, array, [CONSTANT, FED, *["computed from shapes"] * 3 * computable])
        if len(choices) > 1 and any(each.form == FED and each.held is self.inputs[slot] for each in self.scope.leaves):
            self.choices.feed(label)
        return array if isinstance(choice, np.ndarray) else array.ravel().tolist() if array.ndim else array.item()

    def _tensors(self, label: str, spelling: str, shapes: Sequence[Shape]) -> list[Value]:
        is_sized = all(size >= 0 for shape in shapes for size in shape)
        self.require(is_sized and sum(map(math.prod, shapes)) <= MAX_ELEMENTS, "tensors must be small")
        dtype = dtype_named(element(spelling))
        return [drawn_data(self.choices, f"{label} {at}", dtype, shape, _ANY) for at, shape in enumerate(shapes)]

    def _any_value(self, label: str, spelling: str, filled: bool, keys: Sequence[Any]) -> Value:
        kind, _, inner = spelling.removesuffix(")").partition("(")
        if kind == "optional":
            empty = not filled and self.choices.pick("option", f"{label} empty", (False, True), "empty optional")
            return None if empty else self._any_value(label, inner, filled, keys)
        if kind == "map":
            is_text = type_proto(spelling).map_type.key_type == onnx.TensorProto.STRING
            own = [key for key in keys if isinstance(key, str) == is_text] or (["a", "b"] if is_text else [0, 1])
            values = drawn_data(self.choices, label, dtype_named(element(spelling)), (len(own),), _ANY)
            return dict(zip(own, values.tolist(), strict=True))
        if kind == "seq" and not inner.startswith("tensor"):
            raise InvalidGraph("only sequences of tensors are drawn")
        count = self.choose(f"{label} length", 2, 1, 3, 0) if kind == "seq" else 1
        tensors = self._tensors(label, spelling, [self.shape(f"{label} {at}") for at in range(count)])
        return tensors if kind == "seq" else tensors[0]


def _family(spelling: str) -> str:
    """Types that one piece of code usually serves are one cause."""
    name = element(spelling)
    if not spelling.startswith("tensor"):
        return spelling.partition("(")[0]
    if name in ("int2", "uint2", "int4", "uint4"):
        return "packed integer"
    return "integer" if "int" in name else "narrow float" if name.startswith(("float8", "float4")) else name


def _attribute_proto(name: str, value: Any, kind: str) -> onnx.AttributeProto:
    if kind == "TENSOR":
        value = numpy_helper.from_array(value)
    elif kind in ("FLOAT", "INT"):
        value = float(value) if kind == "FLOAT" else int(value)
    elif kind in ("FLOATS", "INTS"):
        value = list(map(float if kind == "FLOATS" else int, value))
    return helper.make_attribute(name, value, attr_type=onnx.AttributeProto.AttributeType.Value(kind))
