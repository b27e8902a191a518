"""The public Python API. docs/python.md describes it."""

import os
from pathlib import Path

from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.errors import BadInput, OrtfuzzError
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.runtime import open_runtime
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.store import Store
from ortfuzz.fuzz.triage.diagnosis import Diagnosis, Fault, diagnose
from ortfuzz.fuzz.triage.subject import Request, open_subject
from ortfuzz.oracles.finding import Finding

__all__ = ["Crasher", "Diagnosis", "Fault", "Finding", "OrtfuzzError", "check", "crashers"]

AnyPath = str | os.PathLike[str]


def check(model: AnyPath, *, inputs: AnyPath | None = None, ort: str | None = None, cuda: str = "auto") -> Diagnosis:
    """Judge a model on one build, in worker processes. The arguments are those of `ortfuzz check`."""
    if cuda not in ("auto", "gpu", "dry", "off"):
        raise BadInput(f"cuda is auto, gpu, dry or off; not {cuda!r}")
    with (
        open_subject(Request(Path(model), Path(inputs) if inputs else None)) as subject,
        Examiner(open_runtime(resolve_build(ort), cuda), subject.limits()) as examiner,
    ):
        return diagnose(examiner, subject.case, invented=subject.invented)


def crashers(store: AnyPath) -> list[Crasher]:
    """The crashers in a store."""
    if not Path(store).is_dir():
        raise BadInput(f"{os.fspath(store)} is not a store of crashers: there is no such folder")
    return Store(Path(store)).crashers()
