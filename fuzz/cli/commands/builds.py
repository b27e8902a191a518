"""`ortfuzz builds`."""

from typing import Annotated, Any

import typer

from ortfuzz.fuzz.builds import cache, releases
from ortfuzz.fuzz.builds.index import ARM, Index
from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.errors import BadInput, DamagedBuild

_BUILD_SECTIONS = (releases.SECTION, "wheels", "commits")
_DERIVED_SECTIONS = ("dry-cuda", "surveys", "native", "symbols", "blocks", "needs")
_OTHER_SECTIONS = ("emulators", "plugins", "node-tests")


def builds(
    action: Annotated[
        o.BuildsAction, typer.Argument(help="Show the cache, add to it, or remove from it.")
    ] = o.BuildsAction.LIST,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[BUILD]...", help="Such as gpu@1.27.0. prune without any empties the cache."),
    ] = None,
    index_url: o.IndexUrl = None,
    pre: o.Pre = False,
    as_json: o.Json = False,
    config: o.Config = None,
) -> int:
    output, index, names = Output(as_json), Index(index_url, pre), names or []
    if action is o.BuildsAction.FETCH:
        if not names:
            raise BadInput("name the builds to fetch, such as gpu@1.27.0")
        for name in names:
            _fetch(output, name, index)
    elif action is o.BuildsAction.PRUNE:
        sections = _BUILD_SECTIONS if names else _BUILD_SECTIONS + _DERIVED_SECTIONS + _OTHER_SECTIONS
        cached = [(section, name) for section in sections for name in cache.entries(section)]
        if absent := set(names) - {_label(*each) for each in cached}:
            raise BadInput(f"{min(absent)} is not in the cache")
        for section, name in cached:
            if not names or _label(section, name) in names:
                cache.remove(section, name)
    listed: list[dict[str, Any]] = [
        {"build": _label(section, name), "bytes": cache.size(folder), "path": str(folder)}
        for section in _BUILD_SECTIONS
        for name, folder in cache.entries(section).items()
    ]
    total = cache.size(cache.cache_root())
    output.table(("build", "MB"), ((each["build"], each["bytes"] // 10**6) for each in listed))
    output.say(f"{total / 1e6:,.0f} MB in {cache.cache_root()}")
    output.result({"builds": listed, "bytes": total, "cache": str(cache.cache_root())})
    return 0


def _fetch(output: Output, name: str, index: Index) -> None:
    """A damaged build is fetched again. What was derived from it is made afresh when it is next used."""
    try:
        build = resolve_build(name, index)
        cache.verify(build.package.parent, name, content=True)
    except DamagedBuild as error:
        output.note(f"{name} is damaged ({error.damage}), and is fetched again")
        cache.remove(*error.entry)
        build = resolve_build(name, index)
    if build.complete:
        build.complete()
    for section in _DERIVED_SECTIONS:
        for derived in (each for each in cache.entries(section) if each.startswith(build.fingerprint)):
            cache.remove(section, derived)


def _label(section: str, name: str) -> str:
    if section != releases.SECTION:
        return name
    release = "@".join(name.split("-")[:2])
    return f"{release} for {ARM}" if name.endswith(ARM) else release
