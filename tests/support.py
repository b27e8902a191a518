"""Builds, small models and the command line, for the tests."""

import contextlib
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import onnx.parser
import psutil
from packaging.version import Version
from warm_command import run_warm

from ortfuzz.fuzz.builds import cache as build_cache
from ortfuzz.fuzz.builds.index import Index
from ortfuzz.fuzz.builds.interpreters import RUNNING
from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.cause.sighting import Sighting
from ortfuzz.fuzz.harness.runtime import open_runtime
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.store.reading import crasher_folders, read_folder
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.case import Case
from ortfuzz.generators.catalog import Catalog
from ortfuzz.generators.editing import rename
from ortfuzz.generators.feeds import invent_feeds
from ortfuzz.generators.pattern_source import PatternSource
from ortfuzz.generators.patterns import all_patterns
from ortfuzz.generators.protos import copy_of
from ortfuzz.generators.recipe import Recipe, Twist
from ortfuzz.generators.source import Origin
from ortfuzz.oracles.registry import symptoms

ROOT = Path(__file__).parents[1]
KNOWN_BUGS = Path(os.environ.get("ORTFUZZ_KNOWN_BUGS") or ROOT.parent / "shared" / "known-bugs")
MISJUDGED = KNOWN_BUGS.with_name("misjudged")
VERDICTS = KNOWN_BUGS.with_name("verdicts")
KERNEL_BUGS = KNOWN_BUGS.with_name("kernel-bugs")
ORTFUZZ = [sys.executable, "-m", "ortfuzz.fuzz"]
PARALLEL_COMMANDS = ("run", "replay", "triage", "reduce", "bisect")
OLD, NEW, OLD_CPU, NEW_CPU = "gpu@1.27.0", "gpu@1.32.0", "cpu@1.27.0", "cpu@1.32.0"
GPU_BUILD = os.environ.get("ORTFUZZ_GPU_BUILD", NEW)

# Wrong in every release so far: 1/x is 0 in integers, but y/x is not.
INTEGER_RECIPROCAL = """g (int32[2] y) => (int32[2] z) <int32 one = {1}, int32[2] two = {2, 2}, int32[2] nine = {9, 9}> {
    x = Add(y, two)  w = Add(y, nine)  r = Div(one, x)  z = Mul(r, w) }"""
# Wrong up to 1.31: the zeros of the Pad become padding that the pool ignores.
PADDED_MAX_POOL = """g (float[1,1,2,2] x) => (float[1,1,3,3] y) <int64[8] p = {0,0,1,1,0,0,1,1}> {
    a = Abs(x)  n = Neg(a)  t = Pad(n, p)  y = MaxPool<kernel_shape = [2, 2]>(t) }"""
# Aborts from 1.24.1 to 1.29.
WHERE_WITHOUT_ZERO_POINT = """g (bool[2] c, uint8[2] x) => (uint8[2] y) <float s = {0.5}, float k = {1}, uint8 z = {0}> {
    d = DequantizeLinear(x, s)  w = Where(c, d, k)  y = QuantizeLinear(w, s, z) }"""
HOSTILE = "</pre><script>alert(1)</script>\n'''\"\"\"```\n$(touch x) ]]> \\"
ENDLESS = """g (float[1] x) => (float[1] y) <int64 n = {999999999999}> { y = Loop<body = b (int64 i, bool c, float[1] a) =>
    (bool d, float[1] e) { d = Identity(c)  e = Sin(a) }>(n, "", x) }"""
HARMLESS = "g (float[n,3] x) => (float[n,3] y) <float[3] b = {1, 2, 3}> { t = Add(x, b)  y = Relu(t) }"


@cache
def runtime_for(build, cuda=None):
    return open_runtime(resolve_build(build), cuda or ("dry" if build.startswith("gpu") else "off"))


@cache
def catalog_for(examiner):
    return Catalog(examiner.runtime.capabilities, examiner.has_kernel, all_patterns())


def recipe(pattern, **options):
    """Underscores in an option's name stand for spaces."""
    return Recipe(pattern, tuple(Twist("option", name.replace("_", " "), value) for name, value in options.items()))


def model_of(text, opset=17, ir=9):
    return onnx.parser.parse_model(
        f'<ir_version: {ir}, opset_import: ["": {opset}, "com.microsoft": 1, "ai.onnx.ml": 3]> {text}'
    )


def case_of(text, opset=17):
    model = model_of(text, opset)
    return Case(model, invent_feeds(model, {})[0])


def saved(path, text, **options):
    path.write_bytes((model_of(text, **options) if isinstance(text, str) else text).SerializeToString())
    return path


@cache
def source_for(examiner):
    return PatternSource(catalog_for(examiner))


def explained(examiner, made):
    """The first bug in a case or a recipe, not yet shrunk."""
    source, drawn = (source_for(examiner), made) if isinstance(made, Recipe) else (None, None)
    case = source.case(made) if source else made
    return Investigator([examiner], source).locate(Sighting(case, symptoms(examiner.examine(case))[0], drawn))


def crasher_of(examiner, made):
    return Investigator([examiner], source_for(examiner)).shrink(explained(examiner, made))


def stored(folder, bug):
    """The crasher of a bug's cause, once the bug is added to a store."""
    return Store(folder).add([bug])[0][0]


def folders_in(store):
    """Those of a store's crashers, in either layout, without their variants."""
    return crasher_folders(Path(store))


@dataclass
class Command:
    status: int
    data: dict
    text: str

    @property
    def findings(self):
        return self.data["findings"]


def ortfuzz(*arguments, as_json=True, env=None, **options):
    """With an `env`, even an empty one, it starts in a new interpreter. Otherwise it has one job, unless told."""
    words = [*map(str, arguments), *["--json"] * as_json]
    if env is None and words[0] in PARALLEL_COMMANDS and "--jobs" not in words:
        words += ["--jobs", "1"]
    if env is None and options.keys() <= {"cwd"}:
        result = run_warm(words, **options)
    else:
        environment = {**os.environ, **(env or {})}
        result = subprocess.run([*ORTFUZZ, *words], capture_output=True, text=True, env=environment, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return Command(
        result.returncode, json.loads(result.stdout) if as_json else {}, result.stderr + result.stdout * (not as_json)
    )


def committed_on(provider):
    return [e for e in read_folder(ROOT / "crashers").crashers if e.finding.symptom.target.provider == provider]


def run_repro(runtime, folder, *flags):
    environment = {**os.environ, **runtime.environment, "PYTHONPATH": os.pathsep.join(map(str, runtime.build.paths))}
    return subprocess.run(
        [runtime.build.python, folder / "repro.py", *flags], env=environment, capture_output=True, text=True
    )


@cache
def wheel_of(build):
    """A real wheel, downloaded once into ortfuzz's cache."""
    flavour, version = build.split("@")
    folder = build_cache.entry(
        "test-wheels",
        f"{build}-{RUNNING.tag}",
        lambda empty: Index().download(flavour, Version(version), RUNNING, empty),
    )
    return next(folder.glob("*.whl"))


def hostile(crasher):
    """The same crasher with markup, quotes and newlines in every text that could come from a model."""
    model, names = copy_of(crasher.case.model), {name: name + HOSTILE for name in "abcdefg"}
    rename(model.graph, names)
    model.graph.node[0].name = HOSTILE
    symptom = replace(crasher.finding.symptom, message=HOSTILE, output=names[crasher.finding.symptom.output])
    case = replace(crasher.case, model=model, feeds={names[name]: array for name, array in crasher.case.feeds.items()})
    conditions = tuple(replace(each, subject=HOSTILE) for each in crasher.finding.conditions)
    origin = Origin(("../" + HOSTILE,), (HOSTILE,))
    finding = replace(crasher.finding, symptom=symptom, conditions=conditions, origin=origin)
    return replace(crasher, case=case, finding=finding)


def survivors(processes):
    """Those that go on for ten seconds. A zombie has ended, however long the system takes to collect it."""

    def is_alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + 10
    while (alive := [*filter(is_alive, processes)]) and time.monotonic() < deadline:
        time.sleep(0.05)
    return alive
