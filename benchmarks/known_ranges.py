"""Bisects each known bug, checks its ranges against the recorded verdicts, and times it. Fetches every release."""

import statistics

from common import known_bugs, known_files, ortfuzz
from packaging.version import Version


def main():
    bugs, agreeing, times = known_bugs("bug", "duplicate"), 0, {"cpu": [], "gpu": []}
    for name, record in bugs.items():
        run = ortfuzz("bisect", *known_files(name), "--all")
        ranges = [(each["first_bad"], each["last_bad"], each["fixed_in"]) for each in run.result["ranges"]]
        agrees = all(
            any(Version(first) <= Version(release) <= Version(last) for first, last, _ in ranges) == (verdict == "fail")
            for release, verdict in record["releases"].items()
        )
        agreeing += agrees
        times[run.result["flavour"]].append(run.seconds)
        print(
            f"{'ok  ' if agrees else 'FAIL'} {name}: {ranges}, "
            f"{len(run.result['builds'])} builds in {run.seconds:.1f} s",
            flush=True,
        )
    print(
        f"{agreeing} of {len(bugs)} agree; median seconds: "
        f"{ {key: round(statistics.median(each), 1) for key, each in times.items()} }"
    )


if __name__ == "__main__":
    main()
