"""The node that an entry describes. The same calls draw a new node, or check one that is given.

Rules hold in both directions: forms, `within`, `mode`, `axis`, `axes` and `require`. All else only guides drawing,
and is ignored in a check. So an entry may draw fewer nodes than are valid, but its rules must hold for every valid one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from packaging.version import Version

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.operators.shapes import ANY, ANY_SHAPE, Form, Size
from ortfuzz.generators.signature import Signature
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array

T = TypeVar("T")
# An input's position, or its name where onnx has the schema. `argument` also takes an attribute's name.
Place = int | str
Data = Callable[[np.random.Generator, Shape], Any]


class Undescribed(Exception):
    """The entry says nothing more of this node, or needs a value that is not known."""


class Operand(NamedTuple):
    """A tensor, with its `array` if that is known, or a sequence, with the shapes of its `items`."""

    dtype: int
    shape: Shape = ()
    array: Array | None = None
    items: tuple[Shape, ...] | None = None


class Limit(NamedTuple):
    """A form that the spec allows, and that ORT refuses on purpose. `source` is the file in ORT's tree that says so.

    `provider` is the one whose kernel has the limit, or "" for all. `until` is the first release without it.
    """

    words: str
    source: str
    provider: str = ""
    until: str = ""

    def holds(self, provider: str, version: Version) -> bool:
        lifted = self.until and version.release >= Version(self.until).release
        return self.provider in ("", provider) and not lifted

    def __str__(self) -> str:
        who = ["ORT", self.until and f"before {self.until}", self.provider and f"on {self.provider.upper()}"]
        return f"{' '.join(filter(None, who))} {self.words}, as {self.source} states"


class Wiring(NamedTuple):
    """What only the graph around a node tells, as the positions of its inputs. Limits may ask; rules may not.

    Those in `fed` are no constants. Those in `unsized` are declared with an open size. Those in `shared` are bound to
    one buffer with an output.
    """

    fed: frozenset[int] = frozenset()
    unsized: frozenset[int] = frozenset()
    shared: frozenset[int] = frozenset()


class Wanted(NamedTuple):
    """The arguments of `Node.tensor`."""

    forms: Sequence[Form]
    dtypes: tuple[int, ...] = ()
    within: tuple[float, float] | None = None
    span: tuple[float, float] | None = None
    data: Data | None = None
    constant: bool = False


class Node(ABC):
    """`opset` is that of its own domain. `signature` is None in a check of an operator that onnx has no schema for.

    Wherever `present` is taken, it settles whether an optional input, output or attribute is drawn.
    """

    is_drawn = True

    def __init__(self, op: str, domain: str, opset: int, signature: Signature | None) -> None:
        self.op, self.domain, self.opset, self.signature = op, domain, opset, signature
        self.results: dict[int, Operand] = {}
        self.limits: list[Limit] = []
        self.wiring = Wiring()

    # Rules

    def require(self, condition: object, rule: str) -> None:
        if not condition:
            raise InvalidGraph(rule)

    def limit(self, beyond: object, words: str, source: str, on: str = "", until: str = "") -> None:
        """A node that is `beyond` it is valid and is drawn, but ORT's refusal of it is no finding."""
        if beyond:
            self.limits.append(Limit(words, source, on, until))

    def assume(self, condition: object) -> None:
        """Draw only nodes for which it holds. A check of any other ends here, with no blame."""
        if not condition:
            raise Undescribed

    # Inputs

    def tensor(
        self,
        place: Place,
        *forms: Form,
        dtype: int | tuple[int, ...] = (),
        within: tuple[float, float] | None = None,
        span: tuple[float, float] | None = None,
        data: Data | None = None,
        present: bool | None = None,
        constant: bool = False,
    ) -> Shape:
        """The shape of an input that has one of `forms`, or any if none is given; () if it is absent.

        Its values must lie `within` a closed range. They are drawn from `data`, else from `span`, else from all the
        edges of its type. A `constant` is always drawn as an initializer.
        """
        slot, dtypes = self.slot(place), dtype if isinstance(dtype, tuple) else (dtype,)
        if slot is None or not self.has(slot, present):
            return ()
        return self._tensor(slot, Wanted(forms or [ANY_SHAPE], dtypes, within, span, data, constant)).shape

    @abstractmethod
    def sequence(self, place: Place, shapes: Sequence[Shape]) -> list[Shape]:
        """The shapes of a sequence's tensors. It is drawn with `shapes`."""

    @abstractmethod
    def value(self, place: Place, *, filled: bool = False, keys: Sequence[Any] = ()) -> None:
        """An input of any type that the schema allows. An optional is drawn `filled`, and a map with `keys`."""

    @abstractmethod
    def has(self, place: Place, present: bool | None = None) -> bool:
        """Whether an input is there."""

    @abstractmethod
    def variadic(self, *counts: int) -> range:
        """The positions of the last input, of which one of `counts` is drawn."""

    @abstractmethod
    def operand(self, place: Place) -> Operand | None:
        """An input that has been described, or None if it is absent."""

    def dtype(self, place: Place) -> int:
        """Of an input that has been described; 0 if it is absent."""
        operand = self.operand(place)
        return operand.dtype if operand else 0

    def content(self, place: Place) -> Array:
        """The values of an input that has been described."""
        operand = self.operand(place)
        if operand is None or operand.array is None:
            raise Undescribed
        return operand.array

    # Attributes, and the small inputs that stand in for them

    @abstractmethod
    def argument(
        self, place: Place, *choices: Any, default: Any = None, present: bool | None = None, dtype: int = 0
    ) -> Any:
        """An attribute or an input, whichever has the name at this opset, as a Python scalar or flat list.

        If it is absent, or the opset lacks it, this is the schema's default or else `default`. A choice that is an
        array is a tensor of that shape, and comes back as one. The plainest choice goes first.
        """

    def mode(self, name: str, *legal: str, default: str | None = None, present: bool | None = None) -> Any:
        """A string attribute that must be one of `legal`."""
        value = self.argument(name, *legal, default=default, present=present)
        self.require(value is None or value in legal, f"{name} must be one of {', '.join(legal)}")
        return value

    def flag(self, name: str, default: int = 0) -> bool:
        return bool(self.argument(name, 1, 0, default=default))

    def axis(self, place: Place, rank: int, *, default: int | None = None, past_the_end: bool = False) -> Any:
        """Counted from the front, or None. With `past_the_end`, it may also be `rank`."""
        drawn = [*range(rank + past_the_end), *(range(-rank, 0) if self._counts_from_the_back else ())]
        value = self.argument(place, *drawn, default=default)
        if value is None:
            return None
        self.require(-rank <= value < rank + past_the_end, f"{place} must be in range")
        return value + rank if value < 0 else value

    def axes(self, place: Place, rank: int, *, least: int = 0, present: bool | None = None) -> Any:
        """Distinct axes, counted from the front, or None. At least `least` are drawn."""
        self.assume(least <= rank or present is False)
        left, drawn = list(range(rank)), []
        for at in range(self.choose(f"number of {place}", *range(max(least, 1), rank + 1), *[0] * (least == 0))):
            drawn.append(left.pop(self.choose(f"{place} {at}", *range(len(left)))))
            drawn[-1] -= rank * (self._counts_from_the_back and self.choose(f"{place} {at} negative", False, True))
        values = self.argument(place, drawn, present=present)
        if values is None:
            return None
        self.require(all(-rank <= each < rank for each in values), f"{place} must be in range")
        return [each % rank for each in values]

    # Outputs

    @abstractmethod
    def wants(self, slot: int, present: bool | None = None) -> bool:
        """Whether an output is there. Optional ones that an entry does not ask about are drawn freely."""

    @abstractmethod
    def output_count(self, *counts: int) -> int:
        """For a variadic output."""

    @abstractmethod
    def output_dtype(self, slot: int = 0, *among: int) -> int:
        """Draws an output's element type, for an attribute such as `to`. In a check it is 0."""

    def output(self, slot: int, shape: Sequence[int] | list[Shape], dtype: int = 0) -> None:
        """Needed where onnx cannot infer it. -1 is a size that the data decides, and a list of shapes a sequence.

        Its element type is onnx's, else `dtype`, else that of the first input.
        """
        dtype, items = dtype or self.dtype(0), [each for each in shape if isinstance(each, tuple)]
        sizes = tuple(int(each) for each in shape if not isinstance(each, tuple))
        is_sequence = bool(items) or (isinstance(shape, list) and not shape)
        self.results[slot] = Operand(dtype, sizes, items=tuple(items) if is_sequence else None)

    # Material for choices. In a check these give their plainest answer, so no rule may depend on them.

    @abstractmethod
    def choose(self, name: str, *choices: T) -> T:
        """The plainest goes first. One that is listed twice is drawn twice as often."""

    def rarely(self, name: str, one_in: int = 25) -> bool:
        return self.choose(name, *[False] * (one_in - 1), True)

    def picks(self, name: str, count: int, *choices: T) -> list[T]:
        return [self.choose(f"{name} {at}", *choices) for at in range(count)]

    def size(self, name: str, size: Size = ANY) -> int:
        return self.shape(name, (size,))[0]

    @abstractmethod
    def shape(self, name: str, form: Form = ANY_SHAPE) -> Shape:
        """Some shape of a form."""

    @abstractmethod
    def rng(self, name: str) -> np.random.Generator:
        """For bulk content, such as a tree. Prefer named choices, which a finding can do without and put in words."""

    def slot(self, place: Place) -> int | None:
        """None if the schema has no input of this name."""
        if isinstance(place, int):
            return place
        if self.signature is None:
            raise Undescribed
        return self.signature.inputs.index(place) if place in self.signature.inputs else None

    @property
    def _counts_from_the_back(self) -> bool:
        return bool(self.domain) or self.opset >= 11

    def _is_attribute(self, place: Place) -> bool:
        return isinstance(place, str) and (self.signature is None or place in self.signature.attributes)

    def _default(self, place: Place, default: Any) -> Any:
        spec = self.signature.attribute_specs.get(place) if self.signature and isinstance(place, str) else None
        return default if spec is None or spec.default is None else spec.default

    @abstractmethod
    def _tensor(self, slot: int, wanted: Wanted) -> Operand: ...
