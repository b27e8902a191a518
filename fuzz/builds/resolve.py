"""Turns each form of `--ort` into a build."""

import contextlib
import hashlib
import importlib.util
import re
import shutil
import sys
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from ortfuzz.fuzz import system
from ortfuzz.fuzz.builds import cache, interpreters, releases
from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.builds.index import DISTRIBUTIONS, Index
from ortfuzz.fuzz.builds.interpreters import RUNNING, Interpreter
from ortfuzz.fuzz.errors import BuildUnavailable, UnusableBuild

_FORMS = (
    "gpu@1.27.0, cpu@1.23.2, gpu, cpu, a wheel, a folder that holds an onnxruntime package, or a Python interpreter"
)
_LOCATE = "import importlib.util as u; s = u.find_spec('onnxruntime'); print(s and s.origin or '')"
# Lazy binding gets past the symbols that this Python lacks, to the check of its version.
_LOAD = """
import importlib.util as u, os
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
if hasattr(sys, "setdlopenflags"):
    sys.setdlopenflags(os.RTLD_LAZY)
try:
    u.module_from_spec(u.spec_from_file_location("onnxruntime_pybind11_state", path))
except ImportError as error:
    print(error)
"""


def default_flavour() -> str:
    return "gpu" if system.IS_LINUX_X86 else "cpu"


def resolve_build(spec: str | None = None, index: Index | None = None) -> Build:
    """The build that `spec` names. Without one: the installed ORT, else the newest release."""
    index = index or Index()
    if spec is None:
        installed = importlib.util.find_spec("onnxruntime")
        if installed and installed.origin:
            return Build(sys.executable, Path(installed.origin).parent)
        spec = default_flavour()
    flavour, at, version = spec.partition("@")
    if flavour in DISTRIBUTIONS:
        return releases.release(flavour, parse_version(version) if at else releases.newest(flavour, index), index)
    path = Path(spec).expanduser().absolute()
    if path.is_dir():
        return _folder(path)
    if path.suffix == ".whl" and path.is_file():
        return _wheel(path)
    if path.suffix == ".whl":
        # Under `git bisect run`, that is a commit that did not build.
        raise UnusableBuild(f"there is no wheel {path}")
    if python := shutil.which(path) or shutil.which(spec):
        return _interpreter(python)
    raise BuildUnavailable(f"{spec!r} is not a build. Give one of: {_FORMS}")


def parse_version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        raise BuildUnavailable(f"{text!r} is not a version number such as 1.27.0") from None


def _folder(path: Path) -> Build:
    for package in (path / "onnxruntime", path):
        if package.name == "onnxruntime" and (package / "capi").is_dir():
            bindings = Build(str(path), package).bindings
            interpreter = _interpreter_for(_abi_of(bindings[0]), path) if bindings else RUNNING
            return Build(str(path), package, interpreter.path, (package.parent, *releases.needs(None, interpreter)))
    # ORT's own script builds into build/SYSTEM/CONFIGURATION.
    inner = [each.parents[1] for depth in ("*", "*/*") for each in sorted(path.glob(f"{depth}/onnxruntime/capi"))]
    if len(inner) == 1:
        return _folder(inner[0])
    if inner:
        raise BuildUnavailable(f"{path} holds several builds. Give one of: {', '.join(map(str, inner[:8]))}")
    raise BuildUnavailable(f"{path} holds no onnxruntime package (no onnxruntime/capi folder)")


def _abi_of(binding: Path) -> str:
    """ORT's own build leaves the tag out of the name. pybind11 says what it was compiled for when another loads it."""
    if tag := re.search(r"\.cp(?:ython-)?(\d+)", binding.name):
        return f"cp{tag[1]}"
    with contextlib.suppress(BuildUnavailable):
        complaint = interpreters.ask(RUNNING.path, f"path = {str(binding)!r}{_LOAD}")
        if wanted := re.search(r"compiled for Python (\d+)\.(\d+)", complaint):
            return f"cp{wanted[1]}{wanted[2]}"
    # Whatever else is wrong with it, the canary will say.
    return RUNNING.tag


def _wheel(path: Path) -> Build:
    try:
        _, version, _, tags = parse_wheel_filename(path.name)
    except InvalidWheelFilename as error:
        raise BuildUnavailable(f"{path} is not named like a wheel: {error}") from None
    tag = min(tag.interpreter for tag in tags)
    interpreter = _interpreter_for(tag, path) if tag.startswith("cp") else RUNNING
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    folder = cache.entry("wheels", f"{version}-{digest}", lambda empty: releases.unpack(path, empty))
    releases.complete(folder, lambda _: path)
    cache.verify(folder, str(path))
    return Build(str(path), folder / "onnxruntime", interpreter.path, (folder, *releases.needs(version, interpreter)))


def _interpreter(python: str) -> Build:
    origin = interpreters.ask(python, _LOCATE)
    if not origin:
        raise BuildUnavailable(f"{python} has no onnxruntime installed")
    return Build(python, Path(origin).parent, python)


def _interpreter_for(tag: str, path: Path) -> Interpreter:
    if interpreter := interpreters.for_tag(tag):
        return interpreter
    raise BuildUnavailable(f"{path} is built for {tag}, and no such Python was found. Name one in ORTFUZZ_PYTHONS")
