"""The bugs that ship with ortfuzz, as a campaign takes them into its store."""

from functools import cache

from packaging.version import Version

from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.cause.bug import Setup
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.history import History, State
from ortfuzz.fuzz.store.store import shipped_records


@cache
def _by_id() -> dict[str, Crasher]:
    return {each.id: each for each in shipped_records()}


def records(plan: Plan) -> dict[str, Crasher]:
    return _by_id() if plan.catalogue else {}


def group_of(crasher: Crasher) -> list[Crasher]:
    leader = _by_id()[crasher.cause or crasher.id]
    return [leader, *leader.variants]


def state_of(plan: Plan, history: History, crasher: Crasher) -> State:
    """Of one that shows. It is known, unless the baseline lacks it, or the build before did, or a release fixed it."""
    leader, version = group_of(crasher)[0], plan.runtime.version
    record = crasher.record if crasher.record.releases else leader.record
    earlier = (Setup(run["build"]).version for run in reversed(history.runs))
    before = next((each for each in earlier if each != version), "")
    lacked = record.shown_by_release.get(before) is False or history.latest(leader.id) is State.FIXED
    fix = record.ranges[-1]["fixed_in"] if record.ranges else None
    was_fixed = fix and Version(fix).release <= Version(version).release
    # Only a case that passes on the baseline gets this far.
    return State.REGRESSED if plan.baseline or lacked or was_fixed else State.KNOWN
