"""What a reference kernel is given, how it is registered, and how it declines."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ortfuzz.generators.value import Array


class Unevaluable(Exception):
    """The reference has no answer."""


class Undefined(Unevaluable):
    """The spec leaves the result open, so sessions may differ, or fail."""


class Arbitrary(Exception):
    """The node has to run, and any values will do. `results` are possible ones, for the nodes that follow."""

    def __init__(self, reason: str, *results: Array) -> None:
        self.reason, self.results = reason, results


@dataclass(frozen=True)
class Invocation:
    """One node about to be evaluated. Every float array is float64.

    `undefined` is the value to put where the spec defines none. `window_extra` is the number of keys beyond
    `local_window_size` that a windowed query sees.
    """

    op: str
    opset: int
    attributes: Mapping[str, Any]
    output_count: int
    undefined: float = 0.0
    window_extra: int = 0

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)


# A kernel returns a tensor, or a list with a value for each output.
Kernel = Callable[..., Any]
KERNELS: dict[tuple[str, str], Kernel] = {}


def kernel(*names: str) -> Callable[[Kernel], Kernel]:
    """Register a function of an Invocation and the node's inputs, for `Op` or `com.microsoft:Op`."""

    def register(function: Kernel) -> Kernel:
        for name in names:
            domain, _, op = name.rpartition(":")
            KERNELS[domain, op] = function
        return function

    return register
