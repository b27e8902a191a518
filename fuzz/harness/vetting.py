"""Holds the options that a user typed against the builds that are to take them. ORT ignores most that it lacks."""

import difflib
import logging
from collections.abc import Collection, Iterator
from dataclasses import replace

from ortfuzz.fuzz.builds.strings import Strings
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.harness.canary import canary
from ortfuzz.fuzz.harness.harness import ERRORS
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.runtime import Runtime
from ortfuzz.fuzz.providers.provider import Provider
from ortfuzz.generators.attributes import ATTRIBUTES
from ortfuzz.generators.case import Settings
from ortfuzz.oracles.optimizers import RULES
from ortfuzz.oracles.outcome import Target

log = logging.getLogger(__name__)

# An option, and what is wrong with it.
_Complaints = Iterator[tuple[str, str]]


class Vetting:
    """An option has to suit one of the builds. The others run without it, as they would in the user's program."""

    def __init__(self, typed: Settings | None = None) -> None:
        self._typed = typed or Settings()
        self._complaints: dict[Runtime, dict[str, str]] = {}

    def try_on(self, runtime: Runtime) -> None:
        if self._typed != Settings():
            self._complaints[runtime] = dict(_complaints(runtime, self._typed))

    def conclude(self) -> None:
        """Raises BadInput for an option that suits none of the builds that were tried."""
        for runtime, complaints in self._complaints.items():
            for option, complaint in complaints.items():
                if all(option in each for each in self._complaints.values()):
                    raise BadInput(f"{runtime.name} {complaint}")
        for runtime, complaints in self._complaints.items():
            for complaint in complaints.values():
                log.warning("%s %s", runtime.name, complaint)


def vet(typed: Settings, *runtimes: Runtime) -> None:
    vetting = Vetting(typed)
    for runtime in dict.fromkeys(runtimes):
        vetting.try_on(runtime)
    vetting.conclude()


def near_match(name: str, known: Collection[str]) -> str:
    """A question to end a message with, or nothing. A key is also known by its last part."""
    by_spelling = {each.rpartition(".")[2]: each for each in sorted(known)} | {each: each for each in known}
    return "".join(f"; did you mean {by_spelling[each]!r}?" for each in difflib.get_close_matches(name, by_spelling, 1))


def _complaints(runtime: Runtime, typed: Settings) -> _Complaints:
    strings = Strings([*runtime.build.binaries, *(each.library for each in runtime.loaded if each.library)])
    for key in typed.config:
        if not strings.reads_config(key):
            yield key, f"has no session option {key!r}{near_match(key, [*strings.config_keys, *ATTRIBUTES])}"
    optimizers = {*runtime.transformer_order, *(rule for rules in RULES.values() for rule in rules)}
    for name in typed.disabled:
        # The log of a harmless load lacks the optimizers that an option or a provider adds.
        if name not in optimizers and not (name[0].isupper() and _is_class(name, strings)):
            yield name, f"has no optimizer {name!r}{near_match(name, optimizers)}"
    for name, value in typed.attributes.items():
        if refusal := _refusal(runtime, runtime.loaded[0], Settings(attributes={name: value})):
            yield name, f"refuses the session option {name}={value}: {refusal}"
    for name, value in typed.cuda_options.items():
        yield from _of_provider_option(runtime, strings, name, value)


def _is_class(name: str, strings: Strings) -> bool:
    """One with a second name is disabled by that alone."""
    renamed = any(name == rule.replace("_", "") for rules in RULES.values() for rule in rules)
    return not renamed and (strings.has(name) or bool(name.isidentifier() and strings.names(f"{len(name)}{name}E")))


def _of_provider_option(runtime: Runtime, strings: Strings, name: str, value: str) -> _Complaints:
    if len(runtime.loaded) == 1:
        yield name, f"runs on the CPU provider alone here, which takes no provider option such as {name!r}"
    for provider in runtime.loaded[1:]:
        prefix = f"ep.{provider.ort_name.lower()}."
        listed = {key.removeprefix(prefix) for key in strings.config_keys if key.startswith(prefix)} - {""}
        known = {*listed, *provider.options, *(each.partition("=")[0] for each in provider.variants)}
        hint = "" if name in known else near_match(name, known)
        if refusal := _refusal(runtime, provider, Settings(cuda_options={name: value})):
            yield name, f"refuses the {provider.name} option {name}={value}: {refusal}{hint}"
        elif not (provider.checks_options or name in known or (not listed and strings.has(name))):
            yield name, f"has no {provider.name} option {name!r}{hint}"


def _refusal(runtime: Runtime, provider: Provider, settings: Settings) -> str:
    """Why a known-good model does not load with these."""
    with runtime.harness(Limits(60)) as harness:
        case = replace(canary(), settings=settings)
        return harness.session(case, Target(provider.name, "all"), run=False, severity=ERRORS).message
