"""`ortfuzz report`."""

from pathlib import Path
from typing import Annotated

import typer

from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.errors import BadInput, OrtfuzzError
from ortfuzz.fuzz.files import write_output
from ortfuzz.fuzz.report.overview.report import Report
from ortfuzz.fuzz.store.store import Store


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
    output, content = Output(as_json), Report(Store.existing(store))
    paths = {"html": html or store / "report.html", "md": markdown, "xml": junit}
    written = {kind: path for kind, path in paths.items() if path}
    for kind, path in written.items():
        if path.is_dir():
            raise BadInput(f"{str(path)!r} is a folder. Give the name of a file to write")
        text = content.render(kind, linked=path.parent.resolve() == store.resolve())
        try:
            write_output(path, text.encode(errors="replace"))
        except OSError as error:
            raise OrtfuzzError(f"cannot write {path}: {error.strerror}") from error
        output.say(str(path))
    findings, files = [entry.summary() for entry in content.entries], list(map(str, written.values()))
    output.result({"findings": findings, "files": files, "damaged": output.damaged(content.damaged)})
    return 2 if content.damaged else 0
