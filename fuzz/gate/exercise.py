"""Says whether a changed file could run here, and whether it did."""

import platform
import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.fuzz.gate.aims import Aim
from ortfuzz.fuzz.harness.processor import processor
from ortfuzz.fuzz.harness.runtime import Runtime
from ortfuzz.fuzz.providers.provider import short_name
from ortfuzz.oracles.optimizers import hosts
from ortfuzz.oracles.outcome import HOST

# A word in the path of a file of MLAS, and what the processor's description has if it runs that. The first counts.
_INSTRUCTIONS = (
    (
        "power|wasm|loongarch|lsx|lasx|s390|zvector|riscv|rvv|/scalar/|/arm/|aarch32|/x86/|/i386/",
        "another architecture",
    ),
    ("sme|kleidi|kai_", "sme"),
    ("sve", "sve"),
    ("i8mm|mmla", "i8mm"),
    ("neon|aarch64|arm64|[su]dot", "aarch64"),
    ("amx", "amx_int8"),
    ("avx512.*vnni", "avx512_vnni"),
    ("avx512", "avx512f"),
    ("avx2?_?vnni", "avx_vnni"),
    ("avx2|fma3", "avx2"),
)
# Kernels for these are passed over where the processor has newer instructions.
_SUPERSEDED = r"sse\d*|avx(?![25]|_?vnni)"


def why_unreachable(aim: Aim, new: Runtime) -> str:
    """Empty if this build, on this machine, may run the file."""
    if not aim.is_code:
        return "it is no part of the code that a session runs"
    if aim.provider and aim.provider not in new.providers:
        if aim.provider not in map(short_name, new.facts["providers"]):
            return f"the build has no {aim.provider.upper()} provider"
        return new.why_off if aim.provider == "cuda" else f"--provider {aim.provider} was not given"
    if "/mlas/" in f"/{aim.path}":
        path, here = aim.path.lower().partition("mlas")[2], processor(new.build)
        needed = next((each for words, each in _INSTRUCTIONS if re.search(words, path)), "")
        if needed not in here or ("/amd64/" in path and platform.system() != "Windows"):
            return f"it is for {needed or 'Windows'}, and this is {here}"
        if not needed and re.search(_SUPERSEDED, path) and ("avx2" in here or "aarch64" in here):
            return f"it is for an older x86, and this is {here}"
    return ""


def exercise(aim: Aim, new: Runtime, tally: Tally, blocks: Mapping[str, tuple[int, int]]) -> dict[str, Any]:
    """A file's row in the result. `blocks` has those that ran, and all, for each file that the binary names."""
    own = next((each for file, each in blocks.items() if f"/{file}".endswith(f"/{aim.path}")), None)
    aimed = {key: list(getattr(aim, key)) for key in ("operators", "optimizers", "types", "settings")}
    cases = sum(tally.operators[name] for name in aim.operators)
    cases += sum(tally.fired[host] for host in {host for name in aim.optimizers for host in hosts(name)})
    cases = tally.valid if aim.everything else cases
    unreachable = why_unreachable(aim, new)
    why_not = unreachable or _why_idle(aim, new, tally, cases, own)
    return {
        "path": aim.path,
        "provider": aim.provider or None,
        **aimed,
        "everything": aim.everything,
        "ran": not why_not,
        "why_not": why_not or None,
        "cases": 0 if unreachable else cases,
        "operators_run": [name for name in aim.operators if tally.operators[name]],
        "blocks_reached": own and own[0],
        "blocks_known": own and own[1],
    }


def _why_idle(aim: Aim, new: Runtime, tally: Tally, cases: int, blocks: tuple[int, int] | None) -> str:
    """Every session meets a few blocks of any kernel's file, as the kernel is registered. So it takes cases too."""
    if aim.provider not in ("", HOST):
        if not new.provider(aim.provider).runs_kernels:
            if PurePosixPath(aim.path).suffix in (".cu", ".cuh"):
                return "its device code needs a GPU"
            cases = cases or tally.counts["loaded only"]
        elif aim.operators and not any(tally.placed[f"{aim.provider}|{name}"] for name in aim.operators):
            cases = 0
        if not (cases and tally.counts[f"on {aim.provider}"]):
            return f"none of its operators ran on {aim.provider.upper()}"
    if not cases:
        return "none of its optimizers fired" if aim.optimizers else "no case of its operators was run and judged"
    if blocks and not blocks[0]:
        return "none of its blocks was reached"
    return "nothing tells which cases run it" if aim.everything and not blocks else ""
