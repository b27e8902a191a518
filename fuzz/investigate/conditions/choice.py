"""Chooses the conditions for a title: those that the passing neighbours lack, and what else is rare about the case."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.investigate.conditions import oddities
from ortfuzz.fuzz.investigate.conditions.departures import about_attributes, operators_in, still_there
from ortfuzz.fuzz.investigate.conditions.form import form, is_expanded
from ortfuzz.fuzz.investigate.conditions.neighbours import Neighbour, Neighbourhood
from ortfuzz.fuzz.investigate.conditions.wording import GIVEN, Condition, needs, without_implied, worded
from ortfuzz.fuzz.investigate.trigger import MAX_NODES, is_slow, passing
from ortfuzz.generators.case import Case
from ortfuzz.generators.steps import STEPS
from ortfuzz.oracles.finding import Finding, Kind
from ortfuzz.oracles.signatures import gist

_MOST_CLAUSES, _MOST_DEPARTURES = 3, 2
_TRIES, _TRIES_IF_SLOW = 60, 3


class Titled(NamedTuple):
    """`neighbour` is a condition, and the case that lacks it and passes."""

    finding: Finding
    neighbour: tuple[str, Case] | None = None


class _Search:
    """`passed` has the neighbours that have passed so far, by the condition that each lacks."""

    def __init__(self, examiner: Examiner, case: Case, finding: Finding) -> None:
        self.passed: dict[Condition, Case] = {}
        self._passes = passing(examiner, case, finding, finite=False)
        self._shows = partial(examiner.ask, symptom=finding.symptom)
        self._is_expanded = partial(is_expanded, examiner, finding=finding)
        self._has_kernel = not self._is_expanded(case)
        self._tries = iter(range(_TRIES_IF_SLOW if is_slow(examiner, finding) else _TRIES))

    def among(self, kinds: Sequence[Iterator[Neighbour]], most: int) -> list[Condition]:
        """The first of each kind that passes. One that has no kernel, where the case has, says nothing of that."""
        return list(itertools.islice(filter(None, map(self._first, kinds)), most))

    def unrefuted(self, kind: Iterator[Neighbour]) -> list[Condition]:
        """The condition of the first, unless its neighbour shows the symptom too."""
        first = next(kind, None)
        return [first.condition] if first and (first.condition in self.passed or not self._shows(first.make())) else []

    def _first(self, kind: Iterator[Neighbour]) -> Condition | None:
        for neighbour, _ in zip(kind, self._tries, strict=False):
            if self._passes(made := neighbour.make()) and not (self._has_kernel and self._is_expanded(made)):
                self.passed[neighbour.condition] = made
                return neighbour.condition
        return None


def titled(examiner: Examiner, case: Case, finding: Finding, departures: Sequence[str] = ()) -> Titled:
    """How a graph departs from an optimizer's pattern says more than a change to it can, so that comes first."""
    # A pattern's own variants come first, and the twists that were added to them last.
    drawn_with = still_there(departures, case)[-_MOST_DEPARTURES:]
    departures, remaining = (departures, drawn_with) if finding.symptom.optimized else ((), ())
    if len(case.model.graph.node) > MAX_NODES:
        return Titled(replace(finding, twists=remaining))
    around, search = Neighbourhood(case, examiner.runtime.capabilities), _Search(examiner, case, finding)
    found, guessed = _found(search, around, case, finding)
    if finding.is_misinferred:
        # Bound outputs only bring a wrong inference to light.
        found = [each for each in found if each.subject != STEPS["binding"].words]
    if finding.stray and found:
        # The variants of a pattern that aims at another optimizer are seldom the point.
        remaining = tuple(filter(operators_in, remaining))
    if remaining and not finding.operator:
        # What the reducer has changed beyond recognition may be the cause.
        more = (found or guessed) * (len(still_there(departures, case)) < len(departures))
        words = [*remaining, *worded(each for each in more if not _is_said(each, remaining))[:1]]
    elif found:
        words = worded([*found, *guessed])
    else:
        words = [*remaining] or about_attributes(still_there(finding.twists, case), case) or worded(guessed)
        words = words or [*drawn_with] * bool(finding.pattern)
    is_explained = remaining or finding.is_misinferred or any(each.predicate != GIVEN for each in found)
    is_refusal = finding.symptom.kind in (Kind.LOAD_FAILURE, Kind.RUN_FAILURE)
    quote = gist(finding.symptom.message) if is_refusal and not is_explained else ""
    finding = replace(finding, twists=without_implied(words)[:_MOST_CLAUSES], quote=quote, needs=needs(found))
    neighbour = next(((str(condition), made) for condition, made in search.passed.items()), None)
    return Titled(replace(finding, form=form(examiner, case, finding, around.names)), neighbour)


def _found(
    search: _Search, around: Neighbourhood, case: Case, finding: Finding
) -> tuple[list[Condition], list[Condition]]:
    """The conditions that say much, and a vague one if those are not enough."""
    tested, about = search.among(around.telling(), _MOST_CLAUSES + 1), (case, around.names, around.leaves, finding)
    # An empty axis is so often the cause that it counts unless the case still fails without it.
    empty = search.unrefuted(around.filled())
    found = [*empty, *(each for each in tested if each not in empty)]
    found += [*itertools.islice(oddities.of_the_case(*about), not found), *oddities.of_the_kernel(*about)]
    if not found:
        return [], search.among(around.vague(), 1)
    if finding.operator and all(each.is_a_type or each.predicate == GIVEN for each in found):
        # A type or an optional input only chooses the path. The fault on it may take a shape as well.
        return found, search.among(around.shapes() if found[0].predicate == GIVEN else [around.sizes()], 1)
    return found, []


def _is_said(condition: Condition, clauses: Sequence[str]) -> bool:
    """Whether a clause has the noun that it turns on: a type, or the name of a slot or an attribute."""
    noun = (condition.predicate if condition.is_a_type else condition.subject).split()[-1]
    return any(noun in re.findall(r"[\w.]+", clause) for clause in clauses)
