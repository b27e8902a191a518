"""Which operators a provider has kernels for. No provider but the host lists them, so they are found by trial."""

import hashlib
import json
import logging
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ortfuzz.fuzz.builds import cache
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.harness import VERBOSE
from ortfuzz.fuzz.harness.runtime import Runtime
from ortfuzz.generators.case import Case
from ortfuzz.generators.drafting.kernels import Kernels, Support
from ortfuzz.generators.operator_source import Aim, OperatorSource
from ortfuzz.generators.operators import Key
from ortfuzz.oracles.declarations import is_absent
from ortfuzz.oracles.outcome import Outcome, Target

log = logging.getLogger(__name__)

_FORMAT = 2
# Rounds of a source's own tries. A kernel may take one type in a dozen, and one opset in five.
_ROUNDS = 2


def unlisted(runtime: Runtime) -> Kernels:
    """With every type that a schema allows, whatever the host has. Whether there is a kernel shows in the placement."""
    return Kernels(replace(runtime.capabilities, kernels={}), lambda _: Support.RUNS)


def _loaded(examiner: Examiner, provider: str, case: Case) -> Outcome:
    return examiner.harness.session(case, Target(provider, "disable"), run=False, severity=VERBOSE)


def may_test(examiner: Examiner, providers: list[str], case: Case) -> bool:
    """Whether one of the providers takes a node. A load that fails before nodes are placed may be a bug too."""
    outcomes = (_loaded(examiner, provider, case) for provider in providers)
    return any(each.placed or not (each.loaded or each.placement or is_absent(each.message)) for each in outcomes)


def operators_on(examiner: Examiner, provider: str, among: Sequence[Key] = ()) -> list[str]:
    """Out of those `among`, or of all. One that ORT expands into others counts if the provider takes some of them."""
    runtime = examiner.runtime

    def fill(folder: Path) -> None:
        log.info("finding the operators of %s, once for this build", provider.upper())
        kernels = unlisted(runtime)
        # ORT's layout transformer writes the internal operators, and no model has them.
        keys = among or [key for key in kernels.candidates() if ".internal." not in key[0]]
        source = OperatorSource(kernels, keys, Aim({*keys}, lambda case: _loaded(examiner, provider, case).placed))
        found = [name for name in dict.fromkeys(source.menu) if source.can_draw(name, random.Random(name), _ROUNDS)]
        (folder / "operators.json").write_text(json.dumps(found))

    library = runtime.provider(provider).library
    version = library and (library.stat().st_size, library.stat().st_mtime_ns)
    digest = hashlib.sha256(repr((version, among, _FORMAT)).encode()).hexdigest()[:8]
    folder = cache.entry("surveys", f"{runtime.build.fingerprint}-{provider}-{digest}", fill)
    return list(json.loads((folder / "operators.json").read_bytes()))
