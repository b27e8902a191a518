"""One file for each command. Only the one that runs is imported, so that `--help` is quick."""

import importlib
from collections.abc import Collection

import typer

_SUMMARIES = {
    "run": "Find, minimize and save the bugs of a build.",
    "replay": "Recheck saved crashers: known, fixed or regressed?",
    "check": "Judge one model, crasher or test case on one build. Its exit status suits `git bisect run`.",
    "reduce": "Shrink a failing model, and save it as a crasher.",
    "triage": "Get a culprit, a repro and a workaround for a failing model.",
    "compare": "Set two builds or providers against each other on one model, and say where they part.",
    "bisect": "Find the releases, local builds or commits that have a bug.",
    "gate": "Say what a change introduced, fixed and changed, from two builds and its diff.",
    "report": "Write one static HTML page on a store.",
    "export": "Write a store's crashers or corpus in ONNX's test layout.",
    "merge": "Merge stores into one, with a folder for each cause.",
    "mark": "Link a crasher upstream, mute it, or fold it into another.",
    "builds": "List, fetch and prune the cached builds.",
    "doctor": "Say what works on this machine, and how to mend what does not.",
}


def application(loaded: Collection[str] = tuple(_SUMMARIES)) -> typer.Typer:
    """The commands that are not `loaded` are only listed."""
    app = typer.Typer(
        help="Finds ONNX Runtime bugs, and saves each as a repro of a few hundred bytes.\n\n"
        "Exit status: 0 nothing new; 1 findings; 2 the job could not be done; 125 this build can't tell.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name, summary in _SUMMARIES.items():
        function = getattr(importlib.import_module(f"{__name__}.{name}"), name) if name in loaded else lambda: None
        app.command(name, help=summary)(function)
    return app
