"""Reads ORT's log: which transformers ran, which changed the graph, and where nodes were placed."""

import re
from collections.abc import Sequence

_FINISHED = re.compile(r"GraphTransformer (\S+) modified: (\d)")
_STARTED = re.compile(r"Applying graph transformer (\S+) on step")
_FAILED = re.compile(r"GraphTransformer (\S+) modified: \d with status: (?!OK)\S")
_PLACED = re.compile(r"placed on \[(\w+?)(?:ExecutionProvider)?\]\. Number of nodes: (\d+)")
_BACKEND = re.compile(r"Operator=GroupQueryAttention.*?SdpaKernel=(\w+)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text)


def finished_transformers(log: str) -> list[tuple[str, bool]]:
    """Each completed pass in order, and whether it changed the graph."""
    return [(name, modified == "1") for name, modified in _FINISHED.findall(log)]


def fired_transformers(log: str) -> tuple[str, ...]:
    names = (before[before.rfind(" ") + 1 :] for before in reversed(log.split(" modified: 1")[:-1]))
    return tuple(reversed(dict.fromkeys(names)))


def failed_transformer(log: str) -> str | None:
    """The pass that returned an error."""
    return failed[1] if (failed := _FAILED.search(log)) else None


def interrupted_transformers(log: str, order: Sequence[str]) -> list[str]:
    """The passes that may have been running when a log breaks off, likeliest first.

    A pass that returns an error says so. Releases from 1.29 announce a pass before it starts. Earlier ones log only
    its end, so the suspect is the successor in `order`, which comes from a harmless model. A name can occur there
    more than once; the occurrence whose predecessors match the log best wins.
    """
    if failed := failed_transformer(log):
        return [failed]
    started = list(_STARTED.finditer(log))
    if started and not _FINISHED.search(log, started[-1].end()):
        return [started[-1][1]]
    finished = [name for name, _ in finished_transformers(log)]
    if not finished:
        return []

    def agreement(position: int) -> int:
        return sum(a == b for a, b in zip(order[position::-1], finished[::-1], strict=False))

    positions = [index for index, name in enumerate(order[:-1]) if name == finished[-1]]
    return list(dict.fromkeys(order[index + 1] for index in sorted(positions, key=agreement, reverse=True)))


def placement(log: str) -> dict[str, int]:
    """Node counts by provider. ORT logs them only at verbose severity."""
    return {provider.lower(): int(count) for provider, count in _PLACED.findall(log)}


def attention_backends(log: str) -> set[str]:
    """The CUDA GroupQueryAttention backends that ran."""
    return set(_BACKEND.findall(log))
