"""Writes a crasher as a C++ test: with ORT's OpTester or TransformerTester where they can show it, or as a session."""

import re
from pathlib import Path
from typing import NamedTuple

from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.report import cpp_session, cpp_testers
from ortfuzz.fuzz.report.cpp_literals import comment, quoted
from ortfuzz.fuzz.report.templates import render
from ortfuzz.generators.case import Case
from ortfuzz.generators.steps import steps_taken
from ortfuzz.oracles.outcome import Witness


class CppTest(NamedTuple):
    """`style` is `OpTester`, `TransformerTester` or `session`. `outputs` has the witness of each that it checks.

    Unless it `shows` the bug, it skips itself. `notes` say why, and what else it takes for the test to fail.
    """

    text: str
    style: str
    notes: list[str]
    shows: bool
    outputs: dict[str, Witness]


def cpp_test(bug: Bug, crasher_id: str, case: Case) -> CppTest:
    """`case` is the crasher's, with invented inputs if it has none. `bug.expected` has to be whole."""
    tester = cpp_testers.draft(bug, case)
    gaps = [] if tester else list(cpp_session.gaps(bug, case))
    notes = [*(f"The test is skipped, since {each}" for each in gaps), *_caveats(bug, case)]
    draft = tester or cpp_session.draft(bug, case)
    text = render(
        Path(__file__).with_name(draft.template),
        style=draft.style,
        comments=[comment(each) for each in (bug.finding.title, *notes)],
        name=name_of_test(bug, crasher_id),
        gaps=gaps,
        symptom=bug.finding.symptom,
        quoted=quoted,
        **draft.values,
    )
    return CppTest(text, draft.style, notes, not gaps, draft.outputs)


def name_of_test(bug: Bug, crasher_id: str) -> str:
    cause = re.sub(r"[^A-Za-z0-9]", "", bug.finding.culprit + bug.finding.symptom.kind.title())
    return cause + "_" + re.sub(r"\W", "", crasher_id, flags=re.ASCII)


def _caveats(bug: Bug, case: Case) -> list[str]:
    notes = [f"Set the variable {key} to {value}." for key, value in case.settings.environment.items()]
    if bug.record.emulated:
        notes.append(f"The bug was found on the processor {bug.record.emulated}. The test may pass on another.")
    if bug.record.wheels:
        notes.append(f"Only ORT's {bug.record.wheels.upper()} wheels have the bug. The test may pass in another build.")
    if "threads" in steps_taken(case):
        notes.append("A race takes luck and more than one core, so the test may pass.")
    return notes
