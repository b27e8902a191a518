"""How many blocks do the test cases that `export --corpus` wrote reach on plain ORT?"""

import argparse
from pathlib import Path

from common import plain_reach, runtime

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.triage.subject import Request, open_subject

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--ort", default="cpu@1.32.0")
args = parser.parse_args()


def cases():
    for folder in sorted(args.folder.iterdir()):
        try:
            with open_subject(Request(folder)) as subject:
                yield subject.case
        except BadInput as error:
            print(f"unreadable: {error}")


build = runtime(args.ort, "off")
counts = list(plain_reach(build, cases()))
print(f"{len(counts):,} test cases reach {counts[-1]:,} of {build.code_map().size:,} blocks")
