"""The ordered builds that a bisection chooses from."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from ortfuzz.fuzz.builds import interpreters, releases
from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.builds.index import Index
from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.errors import BadInput, BuildUnavailable
from ortfuzz.fuzz.system import PYTHON_IN_VENV

OLDEST_BY_DEFAULT = Version("1.20")


@dataclass(frozen=True)
class Tested:
    """A build, as a range names it. Only a `release` has a tag in ORT's repository."""

    name: str
    release: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Candidate(Tested):
    """`free` says that it needs no download."""

    fetch: Callable[[], Build]
    free: bool


def release_candidates(
    flavour: str, index: Index, first: Version | None, last: Version | None
) -> tuple[list[Candidate], list[str]]:
    """The releases from `first` to `last`, and notes on what had to be left out."""
    first = first or (OLDEST_BY_DEFAULT if last is None or last >= OLDEST_BY_DEFAULT else Version("0"))
    cached = releases.cached_releases(flavour, index)
    try:
        listed, notes = _listed(flavour, index, first)
    except BuildUnavailable as error:
        listed, origin = [], ""
        if index.url and not cached:
            index, origin = replace(index, url=None), ". They are from pip's own index, whose binaries may differ"
            cached = releases.cached_releases(flavour, index)
        tested = f"Only the {len(cached)} cached {flavour} releases could be tested; any others are left out"
        notes = [f"{error}. {tested}{origin}"]

    def wanted(version: Version) -> bool:
        # `--to 1.31` takes in 1.31.1.
        below = (
            last is None
            or version <= last
            or (len(last.release) < 3 and version.release[: len(last.release)] == last.release)
        )
        # `--from 1.33` takes in the nightly builds that lead up to it.
        above = first <= (version if first.is_prerelease else Version(version.base_version))
        return above and below and (index.pre or not version.is_prerelease)

    versions = sorted(filter(wanted, {*listed, *cached}))
    if not versions:
        raise BuildUnavailable(
            " ".join([f"there is no {flavour} release from {first} to {last or 'the newest'}.", *notes])
        )
    return [
        Candidate(str(v), partial(releases.release, flavour, v, index), v in cached, release=not v.is_prerelease)
        for v in versions
    ], notes


def _listed(flavour: str, index: Index, first: Version) -> tuple[list[Version], list[str]]:
    """Other interpreters are consulted only if this one's wheels do not go back to `first`."""

    def starts_later(versions: list[Version]) -> bool:
        return first < Version(".".join(map(str, min(versions).release[:2])))

    listed = index.versions(flavour, interpreters.RUNNING)
    if not listed or starts_later(listed):
        listed += [version for other in interpreters.others() for version in releases.listed(flavour, index, other)]
    if listed and starts_later(listed):
        why = "no Python here has a wheel of them. Name one in ORTFUZZ_PYTHONS"
        return listed, [f"releases before {min(listed)} are left out: {why}"]
    return listed, []


def local_candidates(specs: Sequence[str], index: Index) -> list[Candidate]:
    """Builds in the order given. A folder that is not itself a build stands for those in it, by version or name."""
    expanded = [each for spec in specs for each in _builds_in(spec)]
    return [Candidate(_name(spec), partial(resolve_build, spec, index), free=False) for spec in expanded]


def _builds_in(spec: str) -> list[str]:
    path = Path(spec)
    if not path.is_dir() or any((each / "capi").is_dir() for each in (path, path / "onnxruntime")):
        return [spec]
    inner = [
        each
        for each in path.iterdir()
        if each.suffix == ".whl" or (each / "onnxruntime").is_dir() or (each / PYTHON_IN_VENV).exists()
    ]
    if not inner:
        raise BadInput(f"{path} holds no wheels, builds or environments")
    return [
        str(each / PYTHON_IN_VENV if (each / PYTHON_IN_VENV).exists() else each) for each in sorted(inner, key=_order)
    ]


def _order(path: Path) -> tuple[Version, list[str]]:
    try:
        version = parse_wheel_filename(path.name)[1]
    except InvalidWheelFilename:
        version = Version("0")
    return version, [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]


def _name(spec: str) -> str:
    path = Path(spec)
    return path.parent.parent.name if path.parent.name in ("bin", "Scripts") else path.name
