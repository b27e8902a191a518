"""Reads what a worker left in its log as it died: its last words, its native stack, and a sanitizer's report."""

import logging
import re
import sys
from functools import cache
from pathlib import Path

from ortfuzz.fuzz.binary.stacks import Address, frames_at
from ortfuzz.fuzz.builds.compiler import compiled
from ortfuzz.fuzz.errors import Unavailable
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.worker import BRIEF_RUN_BEGINS, BRIEF_RUN_ENDS, LOADED_MARK, STACK_VARIABLE
from ortfuzz.oracles.outcome import Outcome, Status, Target

_FRAME = re.compile(r"\nortfuzz: frame ([0-9a-f]+) (\S+) (.*)\n")
_LAST_WORDS = re.compile(r"Assertion .* failed|what\(\): .*|terminate called.*|stack smashing.*|^\w+\(\): .*|"
                         r"^(?:double free|corrupted).*", re.MULTILINE)  # fmt: skip
_REPORT = re.compile(r"==\d+== ?ERROR: (\w+Sanitizer: [\w-]+).*", re.DOTALL)
LONGEST_REPORT = 20_000


@cache
def stack_environment() -> dict[str, str]:
    """What makes a worker write its stack. Empty where none can."""
    try:
        return {STACK_VARIABLE: str(compiled(Path(__file__).with_name("stack.c")))} if sys.platform == "linux" else {}
    except Unavailable as error:
        logging.getLogger(__name__).debug("crashes will have no frames: %s", error)
        return {}


def outcome_of_death(target: Target, cause: str, log: str, limits: Limits) -> Outcome:
    addresses = [Address(Path(path), int(offset, 16), name.strip("?")) for offset, name, path in _FRAME.findall(log)]
    log = _FRAME.sub("", log)
    report = _REPORT.search(log)
    if cause == "deadline":
        status, message = Status.HANG, f"no answer within {limits.seconds:g} s"
    elif cause == "memory":
        status, message = Status.CRASH, f"memory use passed {limits.memory >> 20} MiB"
    else:
        words = [report[1]] if report else _LAST_WORDS.findall(log[-4000:])[-1:]
        status, message = Status.CRASH, ": ".join([cause, *words])
    return Outcome(
        target,
        status,
        LOADED_MARK in log,
        message,
        log=log,
        stack=frames_at(addresses),
        report=report[0][:LONGEST_REPORT] if report else "",
        over_memory=cause == "memory",
        in_brief_run=log.rfind(BRIEF_RUN_BEGINS) > log.rfind(BRIEF_RUN_ENDS),
    )
