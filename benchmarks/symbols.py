"""How often does a frame of a stripped build get a name, and how often is it right?

The ORT of conda-forge has its symbol table. A copy of an environment with that ORT is stripped, and a
campaign on the copy gives the stacks. Files have no such truth, so those that a fifth of the functions state are
hidden, and inferred from the rest.
"""

import argparse
import random
import shutil
import subprocess
import tempfile
from pathlib import Path

from common import ortfuzz

from ortfuzz.fuzz.binary.classes import classes
from ortfuzz.fuzz.binary.inference import spread_files, stated_files
from ortfuzz.fuzz.binary.library import Library
from ortfuzz.fuzz.binary.references import references
from ortfuzz.fuzz.binary.symbols import read_symbols
from ortfuzz.fuzz.store.reading import read_folder

BINDING = "lib/python3.*/site-packages/onnxruntime/capi/onnxruntime_pybind11_state*.so"


def score(what, pairs, show):
    given = [(ours, truth) for ours, truth in pairs if ours]
    wrong = [(ours, truth) for ours, truth in given if ours != truth]
    right = 1 - len(wrong) / len(given)
    print(f"{what}: {len(given)} of {len(pairs)} get one ({len(given) / len(pairs):.1%}); {right:.1%} are right")
    for ours, truth in random.Random(0).sample(wrong, min(show, len(wrong))):
        print(f"  {ours} is {truth}")


def hidden_files(library):
    found, kinds, starts = references(library), classes(library), library.functions[0].tolist()
    stated = stated_files(found)
    hidden = random.Random(0).sample(sorted(stated), len(stated) // 5)
    files = spread_files({at: stated[at] for at in stated.keys() - {*hidden}}, found, kinds, starts)
    return [(files.get(at), stated[at]) for at in hidden]


def frames(prefix, store, seconds, module):
    ortfuzz("run", "--ort", prefix / "bin" / "python", "--time", seconds, "--seed", 1, "--no-catalogue", "--out", store)
    stacks = [each.finding.symptom.stack for each in read_folder(store).all if each.finding.symptom.stack]
    print(f"{len(stacks)} crashes and hangs")
    return [frame for stack in stacks for frame in stack if frame.module == module]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="a conda environment with python and onnxruntime")
    parser.add_argument("--time", type=int, default=240, help="for the campaign; 0 leaves it out")
    parser.add_argument("--show", type=int, default=0, help="how many wrong answers to print")
    args = parser.parse_args()
    truth = read_symbols(Library(next(args.prefix.glob(BINDING))))
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(args.prefix, Path(folder, "stripped"), symlinks=True)
        subprocess.run(["strip", binding := next(copy.glob(BINDING))], check=True)
        ours = read_symbols(Library(binding))
        print(f"{sum(map(bool, ours.files))} of {len(ours.starts)} functions have a file")
        score("files that were hidden", hidden_files(Library(binding)), args.show)
        score("names of functions", list(zip(ours.names, truth.names, strict=True)), args.show)
        if args.time:
            seen = frames(copy, Path(folder, "store"), args.time, binding.name)
            for what, some in (("frames", seen), ("distinct frames", sorted({*seen}, key=lambda each: each.offset))):
                pairs = [(each.function, truth.names[truth.function_at(each.offset)]) for each in some]
                score(f"names of {what}", pairs, args.show)


if __name__ == "__main__":
    main()
