"""The runs of a case, and what passes between them. The worker has a method for each class, named as it is."""

from typing import NamedTuple

from ortfuzz.generators.value import Feeds


class Run(NamedTuple):
    """Inputs that `feeds` leaves out keep the values of the run before."""

    feeds: Feeds


class Bind(NamedTuple):
    """From the next run on, an input and an output are one buffer."""

    input: str
    output: str


class Pass(NamedTuple):
    """An output of the last run becomes an input of the next."""

    input: str
    output: str


Step = Run | Bind | Pass

# What `Settings.steps` may hold. steps.py describes them.
STEP_NAMES = frozenset(
    "again binding captured external in_place onnx ort overwrite poison reshaped stretched threads".split()
)
