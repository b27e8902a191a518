"""Finds the conditions of a stored crasher that has none."""

from dataclasses import replace
from functools import cache

from packaging.version import Version

from ortfuzz.fuzz.builds.index import Index
from ortfuzz.fuzz.builds.releases import cached_releases
from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.cause.bug import Bug, Setup
from ortfuzz.fuzz.errors import OrtfuzzError
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.processor import is_release
from ortfuzz.fuzz.harness.runtime import Runtime, open_runtime
from ortfuzz.fuzz.investigate.description import with_conditions
from ortfuzz.generators.case import Case
from ortfuzz.oracles.likeness import same_words
from ortfuzz.oracles.registry import symptoms
from ortfuzz.oracles.symptom import Symptom


def home_of(bug: Bug, runtime: Runtime) -> Runtime | None:
    """The release that it was found on, if that is cached and is not the one under test.

    On the latter, a regression in the same place would pass for a part of the old bug, and be known ever after.
    """
    found = bug.record.found_on
    if not found.released or (found.version == runtime.version and is_release(runtime.build)):
        return None
    return _cached_release(found.build, "dry" if bug.record.cuda and runtime.cuda != "off" else "off")


@cache
def _cached_release(name: str, cuda: str) -> Runtime | None:
    release = Setup(name)
    try:
        is_cached = Version(release.version) in cached_releases(release.flavour, Index())
        return open_runtime(resolve_build(name), cuda) if is_cached else None
    except OrtfuzzError:
        return None


def studied_on(examiner: Examiner, bug: Bug) -> Bug | None:
    """None if it does not show there. Its own symptom stays, since that belongs with its record."""
    case, wanted = bug.case, bug.finding.symptom
    seen = examiner.ask(case, wanted).symptom or _at_any_level(examiner, case, wanted)
    if seen is None:
        return None
    studied = with_conditions(examiner, replace(bug, finding=replace(bug.finding, symptom=seen)))
    return replace(studied, finding=replace(studied.finding, symptom=wanted))


def _at_any_level(examiner: Examiner, case: Case, wanted: Symptom) -> Symptom | None:
    own = (each for each in symptoms(examiner.examine(case)) if each.target.provider == wanted.target.provider)
    return next((each for each in own if same_words(each, wanted)), None)
