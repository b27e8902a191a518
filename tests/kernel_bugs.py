"""The recorded verdicts of the known bugs in kernels and sessions, beside a build's."""

import json

from support import KERNEL_BUGS

from ortfuzz.fuzz.investigate.diagnosis import diagnose
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.triage.subject import Request, open_subject


def kernel_verdicts(examiner):
    """A `kernel` bug must be found in its operator, with optimization off."""
    version, expected, actual = examiner.runtime.version, {}, {}
    for name, record in json.loads((KERNEL_BUGS / "index.json").read_text()).items():
        kind = record.get("kind_by_release", {}).get(version, record["kind"])
        failing = "unsupported" if record["group"] == "declared" and kind == "run-failure" else "fails"
        expected[name] = {"ok": "clean", "unsupported": "unsupported", "fail": failing}[record["releases"][version]]
        with open_subject(Request(KERNEL_BUGS / f"{name}.onnx", KERNEL_BUGS / f"{name}.npz")) as subject:
            diagnosis = diagnose(Investigator([examiner]), subject.case)
        culprits = {finding.culprit for finding in diagnosis.findings}
        elsewhere = record["group"] == "kernel" and culprits and culprits.isdisjoint(record["operator"].split(", "))
        actual[name] = f"fails in {sorted(culprits)}" if elsewhere else diagnosis.assessment.verdict.value
    return expected, actual
