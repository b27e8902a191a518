"""Prints where `check` differs from the recorded verdicts of the known kernel bugs, on each recorded release."""

import sys
from pathlib import Path

from common import runtime

from ortfuzz.fuzz.examine.examiner import Examiner

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from kernel_bugs import kernel_verdicts

for release in sys.argv[1:] or ["1.20.1", "1.23.2", "1.26.0", "1.29.0", "1.32.0"]:
    with Examiner(runtime(f"cpu@{release}", "off")) as examiner:
        expected, actual = kernel_verdicts(examiner)
    wrong = {name: f"{actual[name]}, not {expected[name]}" for name in expected if actual[name] != expected[name]}
    print(f"{release}: {len(expected) - len(wrong)} of {len(expected)} right", wrong or "")
