"""Tells the user where in their own model something goes wrong."""

import math
from pathlib import Path
from typing import Any

import onnx

from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.files import write_atomically
from ortfuzz.fuzz.regions.place import Place
from ortfuzz.fuzz.report.error_plot import error_line, error_svg
from ortfuzz.generators.operators import all_entries

_LISTED_NODES = 12


def show_place(output: Output, place: Place | None, plot: Path | None = None) -> dict[str, Any]:
    """Print it for people, and return it for `--json`."""
    if place is None:
        return {"place": None, "plot": None}
    nodes = [f"{name!r} ({operator})" for name, operator in zip(place.nodes, place.operators, strict=True)]
    earlier = f"{len(nodes) - _LISTED_NODES} earlier nodes, " if len(nodes) > _LISTED_NODES else ""
    output.say(f"  at {earlier}{', '.join(nodes[-_LISTED_NODES:])}")
    output.say(
        f"  relative error: {_spelled(place.error_before)} going in, {_spelled(place.error_after)} in {place.output!r}"
    )
    output.say(f"  along the graph, from 1e-8 to 10: |{error_line(place.curve)}|")
    if plot:
        svg = error_svg(place.curve, place.position, ", ".join(map(_public, place.operators[-_LISTED_NODES:])))
        try:
            write_atomically(plot, svg.encode())
        except OSError as error:
            raise BadInput(f"cannot write {plot}: {error.strerror}") from error
        output.say(f"  plotted in {plot}")
    return {"place": place.summary(), "plot": plot and str(plot)}


def _public(operator: str) -> str:
    """A plot goes into the store, and the name of a user's own function must not."""
    known = onnx.defs.has(operator) or any(operator == name for _, name in all_entries())
    return operator if known else "a function"


def _spelled(error: float) -> str:
    return f"{error:.2g}" if math.isfinite(error) else "another shape or a value that is not finite"
