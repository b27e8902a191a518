"""Prints results for people on stdout, or one JSON object there, with everything else on stderr."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ortfuzz.fuzz.cli.clock import Clock
from ortfuzz.fuzz.providers.cuda import CUDA
from ortfuzz.fuzz.report.templates import one_line
from ortfuzz.fuzz.store.history import LISTING_ORDER, Entry, State, in_order
from ortfuzz.fuzz.store.reading import Damaged
from ortfuzz.oracles.frames import NO_FILE, Frame, telling_frame

_REPORT_LINES = 20
_STYLES = {
    "new": "bold red",
    "regressed": "bold red",
    "fixed": "green",
    "ok": "green",
    "clean": "green",
    "skipped": "dim",
}


def _console(*, stderr: bool) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    return console


class _Handler(logging.Handler):
    def __init__(self, output: "Output") -> None:
        super().__init__()
        self._output = output

    def emit(self, record: logging.LogRecord) -> None:
        self._output.note(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


class Output:
    def __init__(self, as_json: bool) -> None:
        self.as_json, self.clock = as_json, Clock()
        self.progress = _console(stderr=True)
        self._results = self.progress if as_json else _console(stderr=False)
        logger = logging.getLogger("ortfuzz")
        logger.handlers, logger.propagate = [_Handler(self)], False
        logger.setLevel(logging.INFO)

    def note(self, text: str) -> None:
        self.progress.print(one_line(text), soft_wrap=True)

    def say(self, text: str = "", style: str | None = None) -> None:
        self._results.print(one_line(text), style=style, soft_wrap=True)

    def footnotes(self, notes: Iterable[str]) -> None:
        for note in notes:
            self.say(f"Note: {note}")

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        table = Table(box=None, pad_edge=False, header_style="bold")
        for header in headers:
            table.add_column(Text(header), overflow="fold")
        for row in rows:
            table.add_row(*(Text(one_line(cell), _STYLES.get(str(cell), "")) for cell in row))
        self._results.print(table)

    def grid(self, grid: Mapping[str, Mapping[str, str]], cuda: str) -> None:
        levels = list(dict.fromkeys(level for row in grid.values() for level in row))
        rows = ([_named(provider, cuda), *(row.get(level, "") for level in levels)] for provider, row in grid.items())
        self.table(["", *levels], rows)

    def finding(self, summary: Mapping[str, Any]) -> None:
        self.say()
        self.say(summary["title"], "bold red")
        self.say(f"  {summary['kind']} on {_where(summary)}: {summary['message'][:600]}")
        if source := telling_frame([*map(Frame.from_json, summary["frames"])]):
            self.say(f"  in {', '.join(filter(None, [source.place, source.name]))}")
        elif summary["source"]:
            self.say(f"  in {summary['source']}")
        elif summary["onnx_part"]:
            self.say(f"  in ONNX's own {summary['onnx_part']}")
        elif summary["frames"]:
            self.say(f"  {NO_FILE}")
        for line in (summary["sanitizer_report"] or "").splitlines()[:_REPORT_LINES]:
            self.say(f"    {line}")
        if summary["optimizers"]:
            self.say(f"  blamed, and proved by disabling: {', '.join(summary['optimizers'])}")
        if summary["confidence"] == "low":
            self.say(f"  lower confidence: {summary['doubt']}")
        if summary["path"]:
            self.say(f"  {summary['path']}")

    def verdict(self, result: Mapping[str, Any]) -> None:
        self.say()
        self.discarded(result.get("discarded", {}))
        self.say(result["verdict"][:4000])

    def discarded(self, counts: Mapping[str, int]) -> None:
        if counts:
            self.say(f"Sightings discarded: {'; '.join(f'{reason} ({count:,})' for reason, count in counts.items())}")

    def damaged(self, damaged: Sequence[Damaged]) -> list[dict[str, str]]:
        """Print them for people, and return them for `--json`."""
        for each in damaged:
            self.say(f"{each.path} is damaged: {each.reason}", "bold red")
        return [each.summary() for each in damaged]

    def entries(
        self, entries: Sequence[Entry], damaged: Sequence[Damaged], *, brief: bool = False
    ) -> dict[str, object]:
        """The same. `findings` are those that show on this build. If `brief`, only those to look at get a row."""
        rows, rest = [], Counter(each.state for each in entries if brief and not (each.alarming or each.met))
        for entry in in_order(each for each in entries if each.alarming or each.met or not brief):
            crasher, summary = entry.crasher, entry.summary()
            remarks = [
                entry.detail[:120],
                crasher.record.upstream if entry.met else "",
                "muted" if crasher.record.muted else "",
                "lower confidence" if summary["confidence"] == "low" else "",
            ]
            title = "".join([summary["title"], *(f" ({remark})" for remark in remarks if remark)])
            rows.append(
                (entry.state, summary["severity"], crasher.id, _where(summary), len(crasher.case.serialized), title)
            )
        if rows:
            self.table(("state", "severity", "id", "where", "bytes", "finding"), rows)
            self.say()
        if rest:
            counts = ", ".join(f"{rest[state]} {state}" for state in LISTING_ORDER if rest[state])
            self.say(f"The store also has {counts}. `ortfuzz report` lists them.")
        absent = (State.FIXED, State.SKIPPED)
        return {
            "findings": [entry.summary() for entry in entries if entry.state not in absent],
            **{state.value: [entry.summary() for entry in entries if entry.state is state] for state in absent},
            "damaged": self.damaged(damaged),
        }

    def result(self, data: Mapping[str, Any]) -> None:
        if self.as_json:
            print(json.dumps(data, indent=2))


def _named(provider: str, mode: str | None) -> str:
    return f"{provider.upper()} ({mode})" if provider == CUDA.name else provider.upper()


def _where(summary: Mapping[str, Any]) -> str:
    return f"{_named(summary['provider'], summary['cuda'])} at {summary['level']}"
