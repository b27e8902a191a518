"""A row that widens the arbiter's tolerance at certain nodes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation
from ortfuzz.oracles.reference.tensor import Operands

Slack = Callable[[Invocation, Operands], Array | float]


class Loss(NamedTuple):
    """Precision that ORT gives up on purpose, and what a user can set or disable to keep it."""

    reason: str
    remedy: str


@dataclass(frozen=True)
class Allowance:
    """Widens the tolerance at certain nodes, when one of `optimizers` fired. A provider may be named among them.

    `slack` says how far the `operand` of each of `ops` may be off; with None, how far its result may be.

    With no `optimizers`, the row holds at every level. With a `setting`, it holds only where that config entry is "1".
    A row with a `remedy` is an intended loss of precision, and one without is ordinary rounding. What a `lossy` row
    allows cannot be told from a fault without a reference.
    """

    optimizers: tuple[str, ...]
    ops: tuple[str, ...]
    operand: int | None
    slack: Slack
    reason: str
    remedy: str = ""
    lossy: bool = True
    setting: str = ""

    @property
    def loss(self) -> Loss:
        return Loss(self.reason, self.remedy)


def values_of(operands: Operands, slot: int) -> Array:
    tensor = operands[slot] if slot < len(operands) else None
    return tensor.values if tensor else np.zeros(())
