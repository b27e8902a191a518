"""Says whether a bug that does not show could have shown, with this kind of wheel and on this processor or device."""

from collections.abc import Callable, Sequence
from functools import cache, partial

from packaging.version import Version

from ortfuzz.fuzz.builds.index import Index
from ortfuzz.fuzz.builds.releases import cached_releases
from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.cause.bug import Bug, Setup
from ortfuzz.fuzz.errors import OrtfuzzError
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.processor import is_release, processor
from ortfuzz.fuzz.harness.runtime import Runtime, open_runtime
from ortfuzz.fuzz.providers.provider import Named
from ortfuzz.oracles.outcome import HOST

_CONTROLS_SOUGHT = 3


def setup_of(runtime: Runtime, provider: str) -> Setup:
    return Setup(runtime.name, processor(runtime.build), runtime.provider(provider).device, is_release(runtime.build))


def why_unproven(
    runtime: Runtime, bug: Bug, shown_on: Sequence[Setup], shows: Callable[[Examiner], bool], *, fires: bool
) -> str:
    """Empty if a pass is evidence of a fix. Where `shown_on` leaves that open, a release that has the bug is tried."""
    finding, provider = bug.finding, bug.finding.symptom.target.provider
    here = setup_of(runtime, provider)
    same_wheel = any(each.flavour == here.flavour for each in shown_on)
    if provider == HOST:
        machine, known = here.processor, [each.processor for each in shown_on]
    else:
        machine, known = here.device, [each.device for each in shown_on]
    # What an optimizer makes of a device's graph is settled before any device is used.
    by_optimizer = finding.optimizers and (finding.symptom.at_load or not fires)
    dry = runtime.provider(provider).mode == bug.record.found_with == "dry"
    same_machine = (machine and machine in known) or (provider != HOST and (by_optimizer or dry))
    same_release = any(each.released and each.build == here.build for each in shown_on)
    if same_wheel and same_machine and not same_release:
        return ""
    if not same_wheel and bug.record.wheels:
        return f"only the {bug.record.wheels.upper()} wheels have it"
    differences = [] if same_wheel else [f"it showed with a {shown_on[0].flavour.upper()} wheel"]
    if not same_machine:
        differences.append(f"it showed on {known[0] or 'another machine'}, and this is {machine or 'no device'}")
    difference = "; ".join(differences) or "it may depend on what is in memory, or on timing"
    if same_release and here.released:
        return f"{here.build} is known to have it; {difference}"
    controls = _controls(shown_on, None if same_wheel else here.flavour)
    others = [each for each in controls if not (here.released and each == here.build)]
    failure = _control_fails(runtime, provider, others, shows)
    return f"{difference}; {failure}" if failure else ""


def _controls(shown_on: Sequence[Setup], wanted: str | None) -> list[str]:
    """Releases that have the bug, the cheapest to get first. With `wanted`, those of their versions in that flavour."""
    published = (each for each in shown_on if not Version(each.version).is_prerelease)
    names = (f"{wanted or each.flavour}@{each.version}" for each in published)

    def cost(name: str) -> tuple[bool, bool]:
        flavour, _, version = name.partition("@")
        return Version(version) not in cached_releases(flavour, Index()), flavour == "gpu"

    return sorted(dict.fromkeys(names), key=cost)


def _control_fails(runtime: Runtime, provider: str, controls: Sequence[str], shows: Callable[[Examiner], bool]) -> str:
    """Empty if the first of them that can be had shows the bug here."""
    mode, named = runtime.provider(provider).mode or "off", (each for each in runtime.named if each.name == provider)
    open_control, failure = partial(_opened, mode, tuple(named)), "no other release is known to have it"
    for name in controls[:_CONTROLS_SOUGHT]:
        control = open_control(name)
        if isinstance(control, Runtime):
            with Examiner(control) as examiner:
                return "" if shows(examiner) else f"here it does not show on {name} either"
        failure = f"{name} cannot be tried as a control: {control}"
    return failure


@cache
def _opened(mode: str, named: tuple[Named, ...], name: str) -> Runtime | OrtfuzzError:
    """A failure is remembered too, so that a store's crashers do not each wait for the network."""
    try:
        return open_runtime(resolve_build(name), mode, named)
    except OrtfuzzError as error:
        return error
