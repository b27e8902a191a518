"""The attributes of ORT's SessionOptions that a case may set, and the text of their values."""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

_FLAG = {"true": True, "false": False, "1": True, "0": False}
_MAX_THREADS = 1024
# With one thread between operators, ORT falls back to running them in turn.
_PARALLEL_THREADS = 4


class Member(NamedTuple):
    """Of one of ORT's enumerations, which have the same names in Python and in C++."""

    enumeration: str
    name: str


AttributeValue = bool | int | Member


def _members(enumeration: str, *names: str) -> dict[str, AttributeValue]:
    spellings = ((name, (name, name.removeprefix("ORT_"), str(number))) for number, name in enumerate(names))
    return {text.lower(): Member(enumeration, name) for name, texts in spellings for text in texts}


# The value of each text, or None for a number of threads.
ATTRIBUTES: dict[str, Mapping[str, AttributeValue] | None] = {
    "intra_op_num_threads": None,
    "inter_op_num_threads": None,
    "enable_cpu_mem_arena": _FLAG,
    "enable_mem_pattern": _FLAG,
    "enable_mem_reuse": _FLAG,
    "use_deterministic_compute": _FLAG,
    "execution_mode": _members("ExecutionMode", "ORT_SEQUENTIAL", "ORT_PARALLEL"),
    "execution_order": _members("ExecutionOrder", "DEFAULT", "PRIORITY_BASED", "MEMORY_EFFICIENT"),
}


def attribute_value(name: str, text: str) -> AttributeValue:
    """Raises ValueError, which says what the attribute takes."""
    choices = ATTRIBUTES[name]
    if choices is None:
        with contextlib.suppress(ValueError):
            if 0 <= int(text) <= _MAX_THREADS:
                return int(text)
        raise ValueError(f"a number from 0 to {_MAX_THREADS}")
    # Python prints a member after the name of its enumeration.
    spelled = text.lower().rpartition(f"{name.replace('_', '')}.")[2]
    if spelled in choices:
        return choices[spelled]
    raise ValueError(" or ".join(dict.fromkeys(map(attribute_text, choices.values()))))


def attribute_text(value: AttributeValue) -> str:
    return value.name if isinstance(value, Member) else str(value).lower()


def applied(attributes: Mapping[str, str]) -> dict[str, AttributeValue]:
    """What to set on a session, so that each of these takes effect."""
    values = {name: attribute_value(name, text) for name, text in attributes.items()}
    if values.get("execution_mode") == Member("ExecutionMode", "ORT_PARALLEL"):
        values.setdefault("inter_op_num_threads", _PARALLEL_THREADS)
    return values


def python_source(value: AttributeValue) -> str:
    """Where ORT is imported as `ort`."""
    return f"ort.{value.enumeration}.{value.name}" if isinstance(value, Member) else repr(value)
