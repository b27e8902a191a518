"""The public Python API. docs/python.md describes it."""

import logging
import os
from pathlib import Path

from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.errors import BadInput, OrtfuzzError
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.runtime import open_runtime
from ortfuzz.fuzz.investigate.diagnosis import Diagnosis, Fault
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.store import Store
from ortfuzz.fuzz.triage.data_sets import diagnose_each
from ortfuzz.fuzz.triage.subject import Request, open_subject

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
        return diagnose_each(Investigator([examiner]), subject)[0]


def crashers(store: AnyPath) -> list[Crasher]:
    """The crashers in a store. One that is damaged is logged, and left out."""
    contents = Store.existing(Path(store)).read()
    for damaged in contents.damaged:
        logging.getLogger(__name__).warning("%s is damaged: %s", damaged.path, damaged.reason)
    return contents.crashers
