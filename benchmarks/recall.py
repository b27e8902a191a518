"""How many known CPU bugs do campaigns from an empty store rediscover?

A crasher counts as a known bug if it has the same culprit and kind of symptom, a like message, and the same verdict
as the known model on every one of the releases in PROFILE that can tell for both.
"""

import argparse
from pathlib import Path

from common import known_bugs, known_case, ortfuzz, runtime

from ortfuzz.fuzz.cause.likeness import places_agree
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.investigate.diagnosis import diagnose
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.investigate.recheck import recheck
from ortfuzz.fuzz.store.reading import read_folder
from ortfuzz.oracles.likeness import same_words
from ortfuzz.oracles.outcome import Verdict

RELEASES = ("1.20.1", "1.23.2", "1.27.0")
PROFILE = (*RELEASES, "1.25.1", "1.29.0", "1.32.0")


def same_failure(first, second, telling_profile):
    """One wrong shape is a wrong result in one graph and an error in the next. Only releases can prove that."""
    return same_words(first, second) or (telling_profile and {first.kind, second.kind} == {"mismatch", "run-failure"})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", type=Path, help="a folder for one store per release; one that exists is reused")
    parser.add_argument("--time", type=int, default=600)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    for release in RELEASES:
        if not (args.stores / release).exists():
            options = ["--time", args.time, "--seed", args.seed, "--jobs", 2, "--out", args.stores / release]
            totals = ortfuzz("run", "--ort", f"cpu@{release}", "--no-catalogue", *options).result
            print(
                f"{release}: {totals['cases']} cases, {totals['valid_cases']} valid, {len(totals['findings'])} crashers"
            )
    examiners = {release: Examiner(runtime(f"cpu@{release}")) for release in PROFILE}

    def profile(bug):
        return [recheck(examiner, bug).verdict for examiner in examiners.values()]

    bugs = {name: record for name, record in known_bugs("bug").items() if record["build"] == "cpu"}
    faces = {name: [name] for name in bugs}
    for name, record in known_bugs("duplicate").items():
        faces[record["same_cause_as"]].append(name)
    found = 0
    for name, record in bugs.items():
        matches = []
        for release in (each for each in RELEASES if record["releases"][each] == "fail"):
            for case in map(known_case, faces[name]):
                for known in diagnose(Investigator([examiners[release]]), case).bugs:
                    wanted = profile(known)
                    for crasher in read_folder(args.stores / release).all:
                        alike = same_failure(crasher.finding.symptom, known.finding.symptom, Verdict.CLEAN in wanted)
                        if alike and places_agree(crasher.finding, known.finding):
                            pairs = zip(wanted, profile(crasher), strict=True)
                            if all(a is b or not (a.decisive and b.decisive) for a, b in pairs):
                                matches.append(crasher.finding.title.partition(" when ")[2] or crasher.finding.title)
        found += bool(matches)
        print(f"{'found ' if matches else 'MISSED'} {name}: {'; '.join(dict.fromkeys(matches))[:400]}")
    print(f"{found} of {len(bugs)} rediscovered ({found / len(bugs):.0%})")


if __name__ == "__main__":
    main()
