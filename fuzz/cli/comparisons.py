"""Tells the user where two builds or providers part, and which is right."""

import math
from pathlib import Path
from typing import Any

from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.cli.places import show_place
from ortfuzz.fuzz.investigate.comparison import BOTH, NEW, OLD, Comparison
from ortfuzz.fuzz.report.summary import summary

_LISTED_OUTPUTS = 8


def show_comparison(
    output: Output, result: Comparison, names: dict[str, str], plot: Path | None = None
) -> dict[str, Any]:
    """Print it for people, and return it for `--json`. `names` are those of the sides."""
    for name in result.differing[:_LISTED_OUTPUTS]:
        error = result.errors[name]
        output.say(
            f"{name!r} differs " + (f"by {error:.2g} of its size" if math.isfinite(error) else result.misfits[name])
        )
    if result.random:
        output.say(f"Not compared, since they are random: {', '.join(map(repr, result.random[:_LISTED_OUTPUTS]))}")
    if result.origin and result.divergence and result.origin.position < result.divergence.position:
        origin = result.origin
        output.say(f"They first differ at {origin.nodes[-1]!r} ({origin.operators[-1]}), by {origin.error_after:.2g}")
    if result.divergence:
        output.say("They diverge")
    shown = show_place(output, result.divergence, plot)
    findings = [{**summary(bug.finding, bug.record.cuda), "side": key} for key, bug in result.bugs.items()]
    for finding in findings:
        output.finding(finding)
    output.say()
    output.say(verdict := _verdict(result, names), "bold")
    return {
        "agree": not (result.differing or result.failed),
        "verdict": verdict,
        "outputs": {name: error if math.isfinite(error) else None for name, error in result.errors.items()},
        "differing": result.differing,
        "first_difference": result.origin and result.origin.summary(),
        "first_divergence": shown["place"],
        "right": result.right,
        "plot": shown["plot"],
        "findings": findings,
    }


def _verdict(result: Comparison, names: dict[str, str]) -> str:
    for key, outcome in result.failed.items():
        return f"Only {names[key]} fails: {outcome.message[:600]}"
    if not result.differing:
        return f"{names[NEW]} and {names[OLD]} agree, to within rounding."
    if result.right == BOTH:
        return "Neither is wrong: the reference allows what each node made of its inputs. The model amplifies rounding."
    if result.right:
        return f"The reference sides with {names[result.right]}. The other has a bug."
    return "The reference sides with neither." if result.bugs else "The reference cannot tell which is right."
