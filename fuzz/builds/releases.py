"""Released wheels: which there are, and each one unpacked in the cache with what it needs."""

import logging
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from packaging.version import Version

from ortfuzz.fuzz.builds import cache, interpreters
from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.builds.index import ARM, Index, install
from ortfuzz.fuzz.builds.interpreters import RUNNING, Interpreter
from ortfuzz.fuzz.errors import BuildUnavailable

log = logging.getLogger(__name__)

SECTION = "releases"
# Earlier wheels were compiled against numpy 1, though their metadata does not always say so.
_FIRST_WITH_NUMPY_2 = Version("1.19")


def cached_releases(flavour: str, index: Index) -> dict[Version, str]:
    """The cached releases of an index, each with the tag of its interpreter. The running one is preferred."""
    found: dict[Version, str] = {}
    for name in cache.entries(SECTION):
        its_flavour, version, tag, *origin = name.split("-")
        if (its_flavour, origin) != (flavour, index.cache_key):
            continue
        if tag == RUNNING.tag or Version(version) not in found:
            found[Version(version)] = tag
    return dict(sorted(found.items()))


def newest(flavour: str, index: Index) -> Version:
    try:
        versions = index.versions(flavour, RUNNING)
    except BuildUnavailable as error:
        versions = list(cached_releases(flavour, index))
        if not versions:
            raise
        log.warning("%s; taking the newest cached release, %s", error, versions[-1])
    if not versions:
        raise BuildUnavailable(f"the package index has no {flavour} release for Python {RUNNING.version}")
    return versions[-1]


def release(flavour: str, version: Version, index: Index) -> Build:
    tag = cached_releases(flavour, index).get(version)
    interpreter = (interpreters.for_tag(tag) if tag else None) or RUNNING
    try:
        return _fetch(flavour, version, index, interpreter)
    except BuildUnavailable as error:
        if "No matching distribution" not in str(error):
            raise
        for other in interpreters.others():
            if version in listed(flavour, index, other):
                return _fetch(flavour, version, index, other)
        raise


def listed(flavour: str, index: Index, interpreter: Interpreter) -> list[Version]:
    try:
        return index.versions(flavour, interpreter)
    except BuildUnavailable:
        return []


def _fetch(flavour: str, version: Version, index: Index, interpreter: Interpreter) -> Build:
    def fill(folder: Path) -> None:
        log.info("fetching %s@%s", flavour, version)
        with tempfile.TemporaryDirectory(dir=folder) as downloads:
            unpack(index.download(flavour, version, interpreter, Path(downloads)), folder)

    folder = cache.entry(SECTION, "-".join([flavour, str(version), interpreter.tag, *index.cache_key]), fill)
    cache.verify(folder, f"{flavour}@{version}")
    paths = (folder, *needs(version, interpreter))
    completing = partial(complete, folder, partial(index.download, flavour, version, interpreter))
    for_arm = partial(_fetch, "cpu", version, replace(index, machine=ARM), RUNNING)
    return Build(f"{flavour}@{version}", folder / "onnxruntime", interpreter.path, paths, completing, for_arm)


def complete(folder: Path, wheel_in: Callable[[Path], Path]) -> None:
    """Add the extras that an entry lacks, while others may be using it. `wheel_in` is given a folder to download to."""
    if absent := cache.absent_extras(folder):
        log.info("fetching %s", ", ".join(absent))
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            unpack(wheel_in(Path(scratch)), Path(scratch))
            for name in absent:
                Path(scratch, name).replace(folder / name)


def unpack(wheel: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder, [name for name in archive.namelist() if not cache.is_unused(name)])
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise BuildUnavailable(f"{wheel.name} is corrupt: {error}") from error
    if not (folder / "onnxruntime" / "__init__.py").is_file():
        raise BuildUnavailable(f"{wheel.name} holds no onnxruntime package")


def needs(version: Version | None, interpreter: Interpreter) -> tuple[Path, ...]:
    """A folder with the numpy that a build needs, unless ours will do."""
    old = version is not None and version < _FIRST_WITH_NUMPY_2
    if interpreter == RUNNING and not old:
        return ()
    requirement, name = ("numpy<2", "numpy1") if old else ("numpy", "numpy")
    return (cache.entry("needs", f"{name}-{interpreter.tag}", lambda path: install(requirement, interpreter, path)),)
