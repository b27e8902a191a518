"""A case's twin: the same case without its steps, which must give its results."""

from dataclasses import replace

from ortfuzz.generators.case import Case


def without_steps(case: Case) -> Case:
    return replace(case, settings=replace(case.settings, steps=()))
