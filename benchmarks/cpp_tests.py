"""Compiles and runs the C++ tests of a store's crashers against a release: each must fail for its own bug.

A release has neither OpTester nor TransformerTester. For those styles, the model that the tester would build runs in a
session test. Of CUDA's bugs, those at load are tried, under dry CUDA. The controls are the same tests where the bug is
absent, and they must pass.

    micromamba create -p PREFIX -c conda-forge --no-deps onnxruntime-cpp    # the headers
    apt-get install libgtest-dev
    python cpp_tests.py ../crashers --headers PREFIX/include/onnxruntime --work DIR
"""

import argparse
import hashlib
import os
import re
import resource
import signal
import subprocess
import zipfile
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from common import runtime
from onnx import helper, numpy_helper
from packaging.version import Version

from ortfuzz.fuzz.builds.index import Index
from ortfuzz.fuzz.builds.interpreters import RUNNING
from ortfuzz.fuzz.campaign.exporting import with_right_value
from ortfuzz.fuzz.cause.known import with_inputs
from ortfuzz.fuzz.providers.cuda import CUDA
from ortfuzz.fuzz.report import cpp_testers
from ortfuzz.fuzz.report.cpp_source import cpp_test, name_of_test
from ortfuzz.fuzz.store.reading import read_folder
from ortfuzz.generators.case import Settings
from ortfuzz.generators.dtypes import numpy_dtype
from ortfuzz.generators.protos import copy_of, domain_of
from ortfuzz.generators.steps import without_steps
from ortfuzz.oracles.outcome import HOST
from ortfuzz.oracles.signatures import signature
from ortfuzz.oracles.symptom import Kind

TESTS_PER_FILE = 200
MEMORY = 8 << 30
# The first release whose library has every call that the tests make.
OLDEST = Version("1.23")
# conda-forge's headers are older than this type.
E8M0 = "ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E8M0"
# One program serves every release, so it opens the library itself.
MAIN = """
#include <dlfcn.h>
#include "core/session/onnxruntime_cxx_api.h"
#include "gtest/gtest.h"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  void* library = dlopen(argv[1], RTLD_NOW);
  if (!library) return std::cerr << dlerror(), 125;
  Ort::InitApi(reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(library, "OrtGetApiBase"))()->GetApi(23));
  return RUN_ALL_TESTS();
}
"""


class Trial(NamedTuple):
    """A `control` must pass. A `dry` one runs under dry CUDA."""

    row: str
    crasher: object
    name: str
    text: str
    release: str
    control: bool = True
    dry: bool = False


def changed(bug, **fields):
    return replace(bug, finding=replace(bug.finding, symptom=replace(bug.finding.symptom, **fields)))


def as_built(case, style):
    """With what a tester declares: no shape of an output, the newest IR, and only the domains that it imports."""
    model = copy_of(case.model)
    model.ir_version = max(model.ir_version, 10)
    model.graph.ClearField("value_info")
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    domains = {domain_of(model.graph.node[0])} if style == "OpTester" else {"", "com.microsoft"}
    imports = [each for each in model.opset_import if domain_of(each) in domains]
    del model.opset_import[:]
    model.opset_import.extend(imports)
    return replace(case, model=model)


def mended(bug):
    """A model with the same inputs, whose wrong output is now a constant with the right value."""
    graph, name = bug.case.model.graph, bug.finding.symptom.output
    declared = next((each for each in graph.output if each.name == name), None)
    if bug.expected is None or not (declared and declared.type.HasField("tensor_type")):
        return None
    dtype = declared.type.tensor_type.elem_type
    with np.errstate(all="ignore"):
        right = numpy_helper.from_array(np.ma.getdata(bug.expected).astype(numpy_dtype(dtype)), name)
    outputs = [helper.make_tensor_value_info(name, dtype, None)]
    fed = [each for each in graph.input if each.name in bug.case.feeds]
    model = helper.make_model(helper.make_graph([], "right", fed, outputs, [right]), ir_version=10)
    model.opset_import[0].version = 21
    return replace(bug, case=replace(bug.case, model=model, settings=Settings()))


def trials_of(crasher, version):
    bug, symptom = with_right_value(crasher), crasher.finding.symptom
    settings, record = bug.case.settings, bug.record
    flavour = record.wheels or "cpu"
    test = cpp_test(bug, crasher.id, with_inputs(bug.case))
    if test.style != "session":
        bug = replace(bug, case=as_built(bug.case, test.style))

    def trial(row, variant, label):
        with mock.patch.object(cpp_testers, "draft", return_value=None):
            own = cpp_test(variant, crasher.id + label, variant.case)
        name = name_of_test(variant, crasher.id + label)
        return Trial(row, crasher, name, own.text, f"{flavour}@{version}") if own.shows else None

    if symptom.target.provider != HOST:
        if record.found_with == "dry" and symptom.at_load and (own := trial("under dry CUDA, at load", bug, "")):
            yield own._replace(control=False, dry=True, release=f"gpu@{version}")
        if test.style == "session" and record.grid.get(HOST, {}).get(symptom.target.level) == "ok":
            on_host = changed(bug, target=symptom.target._replace(provider=HOST))
            yield trial("control: another provider's bug, on the CPU", on_host, "_host")
        return
    if record.emulated:
        yield trial("control: another processor's bug, on this one", bug, "")
        return
    if not (own := trial(test.style, bug, "")):
        print(crasher.name, *test.notes)
        return
    yield own._replace(control=False)
    if optimizers := tuple(bug.finding.optimizers):
        case = replace(bug.case, settings=replace(settings, disabled=settings.disabled + optimizers))
        yield trial("control: the blamed optimizer is off", replace(bug, case=case), "_off")
    elif settings.steps:
        yield trial("control: without its steps", replace(bug, case=without_steps(bug.case)), "_plain")
    if right := mended(bug):
        yield trial("control: a model that returns the right value", right, "_right")
    good = [Version(name) for name, shown in record.shown_by_release.items() if not shown]
    if max(good, default=Version("0")) >= OLDEST:
        yield own._replace(row="control: the newest release without the bug", release=f"{flavour}@{max(good)}")


def library_of(release, work):
    """ortfuzz's cache of releases leaves it out."""
    folder, (flavour, version) = work / release, release.split("@")
    if not list(folder.glob("onnxruntime/capi/libonnxruntime.so*")):
        folder.mkdir(exist_ok=True)
        with zipfile.ZipFile(Index().download(flavour, Version(version), RUNNING, folder)) as wheel:
            wheel.extractall(folder, [name for name in wheel.namelist() if "capi/libonnxruntime" in name])
    return next(folder.glob("onnxruntime/capi/libonnxruntime.so*"))


def program_of(trials, headers, work):
    """Files that have not changed are not compiled again. CPATH and LIBRARY_PATH may say where gtest is."""
    texts, objects = list(dict.fromkeys(each.text for each in trials)), []
    joined = ("".join(texts[at : at + TESTS_PER_FILE]) for at in range(0, len(texts), TESTS_PER_FILE))
    flags = ["-std=c++17", "-O0", "-Wall", "-Wextra", "-Werror", "-DORT_API_MANUAL_INIT", "-isystem", headers]
    if E8M0 not in (headers / "core/session/onnxruntime_c_api.h").read_text():
        flags.append(f"-D{E8M0}=ONNXTensorElementDataType(26)")
    for text in (MAIN, *joined):
        source = work / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.cc"
        objects.append(source.with_suffix(".o"))
        if not objects[-1].exists():
            source.write_text(text)
            subprocess.run(["g++", *flags, "-c", source, "-o", objects[-1]], check=True)
    subprocess.run(["g++", *objects, "-lgtest", "-ldl", "-pthread", "-o", work / "tests"], check=True)
    return work / "tests"


@cache
def dry_cuda(release):
    return runtime(release, "dry").provider(CUDA.name).environment


def run(program, trial, work):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    command = [program, f"--gtest_filter=Ortfuzz.{trial.name}", library_of(trial.release, work)]
    variables = {
        **os.environ,
        **trial.crasher.case.settings.environment,
        **(dry_cuda(trial.release) if trial.dry else {}),
    }
    variables |= {"ORT_DISABLE_TELEMETRY": "1", "TEST_TMPDIR": f"{work}/"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
    return subprocess.run(command, env=variables, preexec_fn=limit, timeout=120, **options)


def verdict(trial, done):
    """Whether it went exactly as it should, and how."""
    symptom, status, output = trial.crasher.finding.symptom, done.returncode, done.stdout
    if status == 0:
        passes = "[  PASSED  ] 1 test" in output
        return passes and trial.control, "passes" if passes else "does not run"
    if trial.control:
        return False, "fails"
    if status < 0:
        same = symptom.kind is Kind.CRASH and signal.Signals(-status).name in symptom.message
        return same, "dies of the same signal" if same else "dies in another way"
    if symptom.message.removeprefix("ortfuzz: ") in output:
        return True, "has the same wrong value or shape" if symptom.kind is Kind.MISMATCH else "fails in the same words"
    if thrown := re.search(r'C\+\+ exception with description "(.*)" thrown in', output, re.DOTALL):
        # Python puts words of its own before ORT's, and a saved model's folder differs every time.
        words = re.sub(r"\S*/ortfuzz\d+/", "", thrown[1]).strip()
        if words and (words in symptom.message or signature(words) == symptom.signature):
            return True, "fails in the same words"
    elif symptom.kind is Kind.MISMATCH and f"output {symptom.output!r} is " in output:
        return False, "has another wrong value in the same output"
    return False, "fails in another way"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store", type=Path)
    parser.add_argument("--headers", type=Path, required=True, help="the folder that holds core/session")
    parser.add_argument("--work", type=Path, required=True, help="for libraries and compiled tests")
    parser.add_argument("--release", default="1.32.0")
    parser.add_argument("--only", nargs="+", metavar="ID")
    args = parser.parse_args()
    (work := args.work.resolve()).mkdir(parents=True, exist_ok=True)
    crashers = [each for each in read_folder(args.store).all if not args.only or each.id in args.only]
    trials = [trial for each in crashers for trial in trials_of(each, args.release) if trial]
    program, rows = program_of(trials, args.headers, work), defaultdict(Counter)
    for trial in trials:
        as_it_should, how = verdict(trial, done := run(program, trial, work))
        rows[trial.row][how] += 1
        if not as_it_should:
            told = " ".join(done.stdout.partition("[ RUN      ]")[2].partition("[  FAILED  ]")[0].split()[1:])
            print(f"{trial.name} ({trial.row}, {trial.release}) {how}, with status {done.returncode}: {told[-400:]}")
            print(f"    the bug: {trial.crasher.finding.symptom.message[:300]!r}", flush=True)
    for row, counts in sorted(rows.items()):
        print(f"{row}: {counts.total()}", dict(counts.most_common()))


if __name__ == "__main__":
    main()
