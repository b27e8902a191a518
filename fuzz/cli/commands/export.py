"""`ortfuzz export`."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import typer

from ortfuzz.fuzz.campaign import exporting
from ortfuzz.fuzz.cause.known import with_inputs
from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.cli.opening import open_build
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.report.cpp_source import cpp_test
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.reading import Contents
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.refusals import why_refused


def export(
    store: Annotated[Path, typer.Argument(metavar="STORE", help="The store of crashers.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write a folder for each test case.")],
    corpus: Annotated[
        bool, typer.Option("--corpus", help="The cases that campaigns kept, and not the crashers.")
    ] = False,
    cpp: Annotated[bool, typer.Option("--cpp", help="A C++ test for each crasher, in the style of ORT's own.")] = False,
    ort: o.Ort = None,
    cuda: o.Cuda = o.CudaMode.AUTO,
    index_url: o.IndexUrl = None,
    pre: o.Pre = False,
    as_json: o.Json = False,
    config: o.Config = None,
) -> int:
    output, source = Output(as_json), Store.existing(store)
    exporting.check_destination(source, out)
    contents, skipped = Contents() if corpus else source.read(), list[str]()
    if corpus and cpp:
        raise BadInput("--cpp writes crashers, and cannot go with --corpus")
    if corpus and not exporting.corpus(source):
        raise BadInput(f"{store} has no corpus. A run leaves one in its store")
    refused = {each.id: reason for each in contents.all if (reason := why_refused(each.case))}
    chosen = [each for each in contents.all if each.id not in refused]
    with ExitStack() as stack:

        @cache
        def examiner() -> Examiner:
            return stack.enter_context(Examiner(open_build(output, ort, cuda, index_url, pre)))

        if cpp:
            exported = [_in_cpp(output, each, out) for each in chosen]
        else:
            crashers = (exporting.of_crasher(each, examiner) for each in chosen)
            tests = exporting.of_corpus(source, examiner(), skipped) if corpus else crashers
            exported = [_written(output, test, out) for test in tests]
    for name, reason in refused.items():
        output.say(f"{name} is not exported: {reason}")
    damaged = output.damaged(contents.damaged)
    output.result({"exported": exported, "skipped": skipped, "refused": refused, "damaged": damaged})
    if skipped:
        output.say(f"{len(skipped):,} recipes are skipped, since they give no case on this build")
    output.say(f"{len(exported):,} test cases in {out}, {sum(each['new'] for each in exported):,} of them new")
    return 2 if contents.damaged or refused else 0


def _in_cpp(output: Output, crasher: Crasher, out: Path) -> dict[str, Any]:
    case = with_inputs(crasher.case)
    source = cpp_test(exporting.with_right_value(crasher), crasher.id, case)
    test = exporting.TestCase(crasher.name, case, crasher.id, dict(source.outputs), source.notes)
    written = _written(output, test, out, {"ortfuzz_test.cc": source.text.encode()})
    return {**written, "style": source.style, "shows": source.shows}


def _written(
    output: Output, test: exporting.TestCase, out: Path, files: Mapping[str, bytes] | None = None
) -> dict[str, Any]:
    folder, new = exporting.write(test, out, files)
    beside = [f"{test.name} holds something else, and is left as it is"] * (folder.name != test.name)
    notes = [*test.notes, *beside]
    for note in notes:
        output.say(f"{folder.name}: {note}")
    described = {"id": test.id, "outputs": test.witnesses, "notes": notes}
    return {"name": folder.name, "path": str(folder), "new": new, **described}
