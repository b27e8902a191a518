"""Writes the table of the facts that real models have, from a folder that `exported_models.py` has filled."""

import argparse
import json
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from ortfuzz.fuzz.cause.exposure import OF_ANY_MODEL, TABLE, operators_in
from ortfuzz.generators.case import Case
from ortfuzz.generators.conditions import KINDS, Specimen
from ortfuzz.generators.dtypes import FLOAT, FLOAT16
from ortfuzz.generators.model_types import case_types

CORNER, WHOLE = 16, 4096
ACTIVATION = np.float32([-1.5, 0, 0, 2])


class Large(Specimen):
    """Of a large weight, only a corner is read."""

    @cached_property
    def leaves(self):
        whole = Specimen(self.case).leaves
        return {name: a if a.size <= WHOLE else a[(slice(CORNER),) * a.ndim].copy() for name, a in whole.items()}

    @cached_property
    def types(self):
        return case_types(self.case).types


def facts_of(case):
    """What is computed in floats can have any ordinary value."""
    specimen, running = Large(case), Large(case)
    floats = (name for name, each in specimen.types.items() if each.dtype in (FLOAT, FLOAT16))
    running.leaves = dict.fromkeys(floats, ACTIVATION) | specimen.leaves
    for kind in (each for each in KINDS.values() if each.name not in OF_ANY_MODEL):
        for fact in kind.facts(running if kind.name == "common_value" else specimen):
            yield kind.name, fact.operator, fact.part, fact.subject, fact.value


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
folder = parser.parse_args().folder
names = json.loads((folder / "names.json").read_text())
operators, facts = defaultdict(int), defaultdict(int)
for bit, (stem, name) in enumerate(names.items()):
    case = Case(onnx.load(folder / f"{stem}.onnx"), dict(np.load(folder / f"{stem}.npz", allow_pickle=True)))
    for operator in operators_in(case):
        operators[operator] |= 1 << bit
    for fact in facts_of(case):
        facts[fact] |= 1 << bit
    print(name, len(facts), flush=True)
rows = ",\n".join(sorted(json.dumps([*fact, models]) for fact, models in facts.items()))
head = json.dumps({"models": list(names.values()), "operators": dict(sorted(operators.items()))}, indent=0)
TABLE.write_text(f'{head[:-2]},\n"facts": [\n{rows}\n]}}\n')
