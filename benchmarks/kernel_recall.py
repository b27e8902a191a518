"""How many of the known bugs in kernels and sessions do campaigns from an empty store rediscover?

A crasher counts as a `kernel` case if it has its operator and kind of symptom, a like message, and its verdict on each
recorded release that can tell for both. For a `state` case, the kind of step stands in for the operator.
"""

import argparse
import json
from pathlib import Path

from common import KNOWN_BUGS, ortfuzz, runtime

from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.investigate.diagnosis import diagnose
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.investigate.recheck import recheck
from ortfuzz.fuzz.store.reading import read_folder
from ortfuzz.fuzz.triage.subject import Request, open_subject
from ortfuzz.generators.protos import all_nodes
from ortfuzz.generators.steps import SAVED_FORMS
from ortfuzz.oracles.likeness import same_words
from ortfuzz.oracles.outcome import Verdict

FOLDER = KNOWN_BUGS.with_name("kernel-bugs")
PROFILE = ("1.20.1", "1.23.2", "1.26.0", "1.29.0", "1.32.0")


def resembles(crasher, known, record):
    if not same_words(crasher.finding.symptom, known.finding.symptom):
        return False
    operators = {node.op_type for node in all_nodes(crasher.case.model)}
    if record["group"] == "kernel":
        return {*record["operator"].split(", ")} <= operators and not crasher.case.settings.steps
    ours, theirs = (
        {"saved" if step in SAVED_FORMS else step for step in e.case.settings.steps} for e in (crasher, known)
    )
    return ours == theirs and (ours != {"threads"} or record["operator"] in operators)


def rediscoveries(name, record, crashers, examiners, release):
    """None if the known case does not show on this host."""
    with open_subject(Request(FOLDER / f"{name}.onnx", FOLDER / f"{name}.npz")) as subject:
        bugs = diagnose(Investigator([examiners[release]]), subject.case).bugs

    def same_releases(crasher):
        recorded = {
            each: {"fail": Verdict.FAILS, "ok": Verdict.CLEAN}.get(record["releases"][each]) for each in PROFILE
        }
        verdicts = ((recorded[each], recheck(examiners[each], crasher).verdict) for each in PROFILE if recorded[each])
        return all(a is b or not b.decisive for a, b in verdicts)

    return [each for each in crashers if resembles(each, bugs[0], record) and same_releases(each)] if bugs else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", type=Path, help="a folder for one store per release; one that exists is reused")
    parser.add_argument("releases", nargs="*", default=["1.23.2", "1.26.0"])
    parser.add_argument("--time", type=int, default=900)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    examiners = {release: Examiner(runtime(f"cpu@{release}")) for release in PROFILE}
    for release in args.releases:
        if not (args.stores / release).exists():
            options = ["--time", args.time, "--seed", args.seed, "--jobs", 2, "--out", args.stores / release]
            totals = ortfuzz("run", "--ort", f"cpu@{release}", "--no-catalogue", *options).result
            print(
                f"{release}: {totals['cases']} cases, {totals['valid_cases']} valid, {len(totals['findings'])} causes"
            )
        crashers, scores = read_folder(args.stores / release).all, {"kernel": [], "state": []}
        for name, record in json.loads((FOLDER / "index.json").read_text()).items():
            if record["group"] in scores and record["releases"][release] == "fail":
                found = rediscoveries(name, record, crashers, examiners, release)
                scores[record["group"]] += [] if found is None else [bool(found)]
                titles = "; ".join(each.finding.title for each in found or ())
                print(
                    f"{'not on this host' if found is None else 'found' if found else 'MISSED'} {name}: {titles[:300]}"
                )
        print(release, ", ".join(f"{sum(each)} of {len(each)} {group} cases" for group, each in scores.items()))


if __name__ == "__main__":
    main()
