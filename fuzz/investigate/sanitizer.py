"""Runs a case under NVIDIA's compute-sanitizer, which sees memory errors that change no result."""

import os
import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from ortfuzz.fuzz.cause.finding import Finding, Piece, Role
from ortfuzz.fuzz.errors import OrtfuzzError
from ortfuzz.fuzz.harness.death import LONGEST_REPORT
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.runtime import Runtime
from ortfuzz.fuzz.providers.cuda import CUDA
from ortfuzz.generators.case import Case
from ortfuzz.oracles.outcome import Target
from ortfuzz.oracles.symptom import Kind, Symptom

_SLOWDOWN = 10
_ERROR = re.compile(r"=+ ((?:Invalid|Misaligned|Out-of-range|Illegal|Stack overflow).*)\n=+ +at (.{1,200})")


def find_sanitizer() -> str | None:
    homes = [os.environ.get("CUDA_HOME", ""), "/usr/local/cuda"]
    return shutil.which(
        "compute-sanitizer",
        path=os.pathsep.join([os.environ.get("PATH", ""), *(f"{home}/bin" for home in homes if home)]),
    )


def sanitize(runtime: Runtime, case: Case, limits: Limits) -> Finding | None:
    """The first error, unoptimized and then fully optimized."""
    tool = find_sanitizer()
    if not runtime.on_gpu or tool is None:
        raise OrtfuzzError(
            f"--sanitize needs {'compute-sanitizer, from the CUDA toolkit' if runtime.on_gpu else 'a real GPU'}"
        )
    for target in (Target(CUDA.name, "disable"), Target(CUDA.name, "all")):
        with tempfile.TemporaryDirectory(prefix="ortfuzz-") as folder:
            report = Path(folder, "report")
            wrapper = [tool, "--tool", "memcheck", "--report-api-errors", "no", "--log-file", str(report)]
            with runtime.harness(replace(limits, seconds=limits.seconds * _SLOWDOWN), wrapper=wrapper) as harness:
                # An arena rounds each size up to 256 bytes, and would hide an overrun inside its own blocks.
                outcome = harness.session(case, target, exact=True)
                text = report.read_text(errors="replace") if report.exists() else ""
        if error := _ERROR.search(text):
            message = f"compute-sanitizer: {error[1]} at {error[2]}"
            return Finding(Symptom(Kind.CRASH, target, message, report=text[:LONGEST_REPORT]), piece=Piece(Role.KERNEL))
        if "not supported" in text or (outcome.outputs is None and target.level == "disable"):
            raise OrtfuzzError(
                "the case did not run under compute-sanitizer: "
                f"{outcome.message or text.strip()[:300] or 'it has no inputs'}"
            )
    return None
