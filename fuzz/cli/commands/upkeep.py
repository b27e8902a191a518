"""`report`, `merge`, `mark`, `builds` and `doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.cli.commands.opening import make_output


def report(
    store: Annotated[Path, typer.Argument(metavar="[DIR]", help="The store of crashers.")] = o.STORE,
    html: Annotated[
        Path | None,
        typer.Option("--html", "--out", metavar="FILE", help="The page. The default is report.html in the store."),
    ] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a Markdown summary.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    as_json: o.Json = False,
    config: o.Config = None,
) -> int:
    """Write one static HTML page on a store."""
    from ortfuzz.fuzz.cli import store_commands

    return store_commands.report(
        make_output(as_json), store, {"html": html or store / "report.html", "md": markdown, "xml": junit}
    )


def merge(
    sources: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="The stores to take from, such as those of shards.")
    ],
    out: o.Out = o.STORE,
    as_json: o.Json = False,
) -> int:
    """Merge stores into one, with a folder for each cause."""
    from ortfuzz.fuzz.cli import store_commands

    return store_commands.merge(make_output(as_json), sources, out)


def mark(
    crasher: Annotated[Path, typer.Argument(metavar="CRASHER")],
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="Link the upstream report; an empty text removes the link.")
    ] = None,
    mute: Annotated[
        str | None, typer.Option(metavar="REASON", help="Never fail a run for it; an empty text unmutes.")
    ] = None,
    same_as: Annotated[
        Path | None, typer.Option(metavar="CRASHER", help="Fold it into this crasher, which has the same cause.")
    ] = None,
) -> int:
    """Link a crasher upstream, mute it, or fold it into another."""
    from ortfuzz.fuzz.cli import store_commands

    return store_commands.mark(crasher, upstream, mute, same_as)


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
) -> int:
    """List, fetch and prune the cached builds."""
    from ortfuzz.fuzz.builds.index import Index
    from ortfuzz.fuzz.cli import machine_commands

    return machine_commands.builds(make_output(as_json), action, names or [], Index(index_url, pre))


def doctor(ort: o.Ort = None, as_json: o.Json = False) -> int:
    """Say what works on this machine, and how to mend what does not."""
    from ortfuzz.fuzz.cli import machine_commands

    return machine_commands.doctor(make_output(as_json), ort)
