"""What a report says of coverage: reach by folder and by file, and its curve over the runs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from ortfuzz.fuzz.store.coverage import Coverage
from ortfuzz.oracles.frames import Frame

WIDTH, HEIGHT, MARGIN = 1080, 120, 8


@dataclass
class Part:
    """A file, or a folder with its `files`."""

    path: str
    reached: int
    known: int
    link: str | None = None
    files: list["Part"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def share(self) -> float:
        return self.reached / self.known


class Reach:
    """`unplaced` has the blocks whose file is unknown."""

    def __init__(self, coverage: Coverage) -> None:
        self.build = coverage.build
        by_file = coverage.by_file(coverage.reached)
        self.whole = Part("", coverage.count, len(coverage.reached))
        self.unplaced = Part("", *by_file.pop("")) if "" in by_file else None
        files = [Part(path, *counts, Frame(file=path).link(self.build)) for path, counts in by_file.items()]
        by_folder: dict[str, list[Part]] = defaultdict(list)
        for file in files:
            by_folder[str(PurePosixPath(file.path).parent)].append(file)
        self.folders = [
            Part(folder, sum(each.reached for each in own), sum(each.known for each in own), files=own)
            for folder, own in sorted(by_folder.items())
        ]
        self.never = [file for file in files if not file.reached]


def curve(runs: Sequence[Mapping[str, Any]]) -> list[tuple[float, float, Mapping[str, Any]]]:
    """A point for each run that had coverage. Its axis starts at no blocks."""
    covered = [run for run in runs if run.get("blocks_reached")]
    most = max((run["blocks_reached"] for run in covered), default=1)
    step = (WIDTH - 2 * MARGIN) / max(len(covered) - 1, 1)
    return [
        (round(MARGIN + at * step, 1), round(HEIGHT - (HEIGHT - MARGIN) * run["blocks_reached"] / most, 1), run)
        for at, run in enumerate(covered)
    ]
