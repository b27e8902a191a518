"""Plots the error along a graph. It shows positions and operators, and none of a model's names."""

import math
from collections.abc import Mapping
from pathlib import Path

from ortfuzz.fuzz.report.templates import render

_LEAST, _MOST = -8, 1
_BARS = " ▁▂▃▄▅▆▇█"
_COLUMNS = 60


def _height(error: float) -> float:
    """From 0 to 1, on a logarithmic scale."""
    return (math.log10(min(max(error, 10.0**_LEAST), 10.0**_MOST)) - _LEAST) / (_MOST - _LEAST)


def error_svg(curve: Mapping[int, float], position: int, label: str) -> str:
    """`curve` has a relative error for some positions. The one at `position` is marked with `label`."""
    count = max(*curve, position, 1)
    return render(
        Path(__file__).with_name("error_plot.xml.j2"),
        points=[(at / count, _height(error)) for at, error in curve.items()],
        ticks=[(power, _height(10.0**power)) for power in range(_LEAST, _MOST + 1, 2)],
        mark=(position / count, _height(curve.get(position, 0))),
        count=count,
        label=label,
    )


def error_line(curve: Mapping[int, float]) -> str:
    """The same, in one line of text."""
    errors = list(curve.values())
    step = -(-len(errors) // _COLUMNS)
    return "".join(_BARS[round(_height(max(errors[at : at + step])) * 8)] for at in range(0, len(errors), step))
