"""Searches for inputs that take the branches of a model's Ifs which the usual invented ones leave out."""

import contextlib
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import onnx

from ortfuzz.fuzz.triage.decisions import MARK, Decisions
from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.dtypes import is_float
from ortfuzz.generators.feeds import invent_feeds, named_sizes
from ortfuzz.generators.model_types import fed_types, initializer_type
from ortfuzz.generators.protos import all_nodes, all_tensors, dimension_names
from ortfuzz.generators.signature import attribute_values
from ortfuzz.generators.tensor_type import Shape, TensorType
from ortfuzz.generators.value import Array, Feeds, Value, parts, tensors_of

_MAX_FOUND = 24
# The search may pass over this many nodes in all. It counts work and not time, so that it can be repeated.
_WORK, _BYTES_PER_NODE, _FEWEST_TRIES, _MOST_TRIES = 100_000, 10_000, 12, 2000
_MAX_CONSTANTS = 24
# A size is raised only so far, since the whole model then runs on it.
_SMALL_MODEL, _LARGEST_SIZE, _LARGEST_IF_SMALL, _MAX_ELEMENTS = 1 << 20, 512, 5000, 1 << 20


class _Change(NamedTuple):
    """Of an input's `value`, or else of the `size` of a named dimension or, with `axis`, of one axis of an input."""

    words: str
    name: str
    value: Callable[[Any], Value] | None = None
    size: int = 0
    axis: int | None = None

    @property
    def target(self) -> tuple[str, bool, int | None]:
        return self.name, self.value is None, self.axis


def other_branches(
    model: onnx.ModelProto, usual: Sequence[Feeds], shapes: Mapping[str, Shape], dimensions: Mapping[str, str]
) -> Iterator[tuple[dict[str, Value], list[str]]]:
    """Feeds, each with the changes that made them from one of the `usual`. Each of those is sent down every branch."""
    if not any(node.op_type == "If" for node in all_nodes(model)):
        return
    search = _Search(model, shapes, dimensions)
    taken = [search.decisions.course(each).branches for each in usual]
    # The usual sizes may differ in their branches already. Other sizes are sought once, for what is left.
    by_values = list(search.value_changes(usual[0]))
    found = list(search.explore(usual[0], by_values, taken[0]))
    known = frozenset[str]().union(*taken, *(search.decisions.course(feeds).branches for feeds, _ in found))
    found += search.explore(usual[0], [*search.size_changes(usual[0]), *by_values], known)
    for feeds, own in zip(usual[1:], taken[1:], strict=True):
        found += search.explore(feeds, by_values, own)
    yield from found[:_MAX_FOUND]


class _Search:
    def __init__(self, model: onnx.ModelProto, shapes: Mapping[str, Shape], dimensions: Mapping[str, str]) -> None:
        self._model, self._shapes, self._dimensions = model, shapes, dimensions
        self.decisions = Decisions(model)
        cut = self.decisions.model
        self._inputs, self._constants = cut.graph.input, _constants(cut)
        self._defaults = {each.name: initializer_type(each) for each in cut.graph.initializer}
        self._cost = sum(1 for _ in all_nodes(cut)) + cut.ByteSize() // _BYTES_PER_NODE

    def explore(
        self, start: Feeds, changes: Sequence[_Change], known: frozenset[str]
    ) -> Iterator[tuple[dict[str, Value], list[str]]]:
        """One change at a time. One that reaches a new branch, or turns a part of a condition, is built upon."""
        cost = self._cost + sum(each.nbytes for each in parts(list(start.values()))) // _BYTES_PER_NODE
        cost += len(self._model.graph.node) if any(each.value is None for each in changes) else 0
        tries = min(max(_WORK // cost // 4, _FEWEST_TRIES), _MOST_TRIES)
        truths, waiting = self.decisions.course(start).truths, deque[tuple[_Change, ...]]([()])
        while waiting:
            made = waiting.popleft()
            for change in changes:
                if len(known) == self.decisions.branches or (tries := tries - 1) < 0:
                    return
                chain = (*(each for each in made if each.target != change.target), change)
                with contextlib.suppress(InvalidGraph):
                    course = self.decisions.course(feeds := self._changed(start, chain))
                    is_new = not course.branches <= known
                    if (is_new or not course.truths <= truths) and self._is_valid(feeds, start):
                        known, truths = known | course.branches, truths | course.truths
                        waiting.append(chain)
                        if is_new:
                            yield feeds, [each.words for each in chain]

    def _is_valid(self, feeds: Feeds, start: Feeds) -> bool:
        return not fed_types(self._model, feeds).broken_rule or bool(fed_types(self._model, start).broken_rule)

    def _changed(self, start: Feeds, chain: Sequence[_Change]) -> dict[str, Value]:
        """Raises InvalidGraph if they would be too large."""
        feeds, sized = dict(start), [each for each in chain if each.value is None]
        if sized:
            sizes = {**self._dimensions, **{each.name: each.size for each in sized if each.axis is None}}
            feeds, shapes = invent_feeds(self._model, self._shapes, sizes)[0], dict(self._shapes)
            for each in (each for each in sized if each.axis is not None):
                shape = shapes.get(each.name, tensors_of(feeds)[each.name].shape)
                shapes[each.name] = tuple(each.size if at == each.axis else size for at, size in enumerate(shape))
            feeds = invent_feeds(self._model, shapes, sizes)[0] if shapes != self._shapes else feeds
            if _elements(feeds) > max(_MAX_ELEMENTS, 4 * _elements(start)):
                raise InvalidGraph("the inputs are too large")
        for each in chain:
            if each.value:
                feeds[each.name] = each.value(self._value(feeds, each.name))
        return feeds

    def _value(self, feeds: Feeds, name: str) -> Value:
        default = self._defaults.get(name)
        return feeds.get(name, default.array() if default and default.values is not None else None)

    def value_changes(self, feeds: Feeds) -> Iterator[_Change]:
        """Flags and other small inputs come first."""
        for declared in sorted(self._inputs, key=lambda each: _elements({"": self._value(feeds, each.name)})):
            name, value = declared.name, self._value(feeds, declared.name)
            if declared.type.HasField("optional_type"):
                yield _Change(f"no {name}", name, lambda _: None)
            if isinstance(value, list):
                for length in self._lengths(_MAX_CONSTANTS):
                    yield _Change(f"{length} items in {name}", name, partial(_of_length, length))
            elif isinstance(value, np.ndarray):
                for words, change in _tensor_changes(value, self._constants):
                    yield _Change(f"{name} {words}", name, partial(_if_tensor, change))

    def size_changes(self, feeds: Feeds) -> Iterator[_Change]:
        """None goes against a size that the user gave."""
        given = {*self._shapes, *self._dimensions, *named_sizes(self._model.graph, self._shapes)}
        axes: dict[tuple[str, int | None], None] = {}
        for each in (each for each in self._inputs if each.name in feeds and each.name not in self._shapes):
            declared = zip(dimension_names(each), TensorType.from_proto(each.type).dims, strict=True)
            for axis, (symbol, size) in enumerate(declared):
                if size < 0 and symbol not in given:
                    axes[(symbol, None) if symbol else (each.name, axis)] = None
        for size in self._lengths(_LARGEST_IF_SMALL if self._model.ByteSize() < _SMALL_MODEL else _LARGEST_SIZE):
            for name, at in axes:
                words = f"{name} = {size}" if at is None else f"axis {at} of {name} = {size}"
                yield _Change(words, name, size=size, axis=at)

    def _lengths(self, limit: int) -> list[int]:
        """An empty input comes last: it would hide what the branch does."""
        near = {int(each) for each in _near(self._constants) if 0 < each <= limit}
        return [*sorted({1, 2, 3} | near, key=lambda size: (size == 1, size)), 0]


def _elements(feeds: Feeds) -> int:
    return sum(each.size for each in parts(list(feeds.values())))


def _constants(model: onnx.ModelProto) -> list[Array]:
    """The small ones, which an input may be compared with."""
    small = (each.array() for each in map(initializer_type, all_tensors(model)) if each.values)
    stated = (attribute_values(node) for node in all_nodes(model) if node.op_type == "Constant")
    spelled = (np.array(value) for each in stated for key, value in each.items() if key.startswith("value_"))
    distinct = {repr(each.tolist()): each for each in (*small, *spelled)}
    return list(distinct.values())


def _near(constants: Sequence[Array]) -> list[float]:
    """The numbers of the constants, and those on either side."""
    numbers = [each for array in constants for each in array.ravel().tolist()[:4] if isinstance(each, int | float)]
    centres = [each for each in dict.fromkeys([*numbers[:_MAX_CONSTANTS], 0]) if math.isfinite(each)]
    return list(dict.fromkeys(each + step for each in sorted(centres, key=abs) for step in (1, -1, 0)))


def _tensor_changes(array: Array, constants: Sequence[Array]) -> Iterator[tuple[str, Callable[[Array], Any]]]:
    """Those that keep the elements apart come first."""
    if array.dtype == object:
        texts = [each for constant in constants for each in constant.ravel().tolist() if isinstance(each, str)]
        fills: list[Any] = [each for each in texts if not each.startswith(MARK)]
    elif array.dtype == bool:
        fills = [True, False]
    else:
        fills = [each for each in _near(constants) if _holds(array.dtype, each)]
    if array.dtype != object and is_float(array.dtype):
        for offset in filter(None, fills if array.size > 1 else ()):
            yield f"near {offset:g}", partial(np.add, offset)
        # Between two bounds, and beyond one that is scaled.
        fills += [(low + high) / 2 for low, high in pairwise(sorted(fills))]
        fills += [1e3, -1e3, math.nan, math.inf]
    for fill in fills:
        yield f"= {fill!r}", partial(_filled, fill)
    for constant in constants:
        if constant.size == array.size > 1 and constant.dtype == array.dtype:
            yield f"= {constant.tolist()}", partial(_filled, constant)


def _holds(dtype: np.dtype[Any], number: float) -> bool:
    if dtype.kind in "iu":
        return number == int(number) and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
    return is_float(dtype)


def _filled(values: Any, array: Array) -> Array:
    return np.resize(np.array(values, array.dtype), array.shape)


def _if_tensor(change: Callable[[Array], Any], value: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(change(value)).astype(value.dtype)


def _of_length(length: int, items: list[Value]) -> list[Value]:
    return [items[at % len(items)] for at in range(length)]
