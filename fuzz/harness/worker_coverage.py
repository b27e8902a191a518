"""Has a session meet the breakpoints of an image of ORT's code, inside the worker."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any

_NOT_LOADED = -1
_overlaid: set[str] = set()


@lru_cache(None)
def _helper(path: str) -> Any:
    helper, text, size = ctypes.CDLL(path), ctypes.c_char_p, ctypes.c_size_t
    helper.overlay.argtypes, helper.rewind_hits.restype = [text, size, size, size, text, size], size
    return helper


def traced(image: dict[str, Any], session: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The session's reply, with its `hits`, or with why it is `untraced`. A provider is traced once it is loaded."""
    helper = _helper(image["helper"])
    for library, address, offset, size, position in image["parts"]:
        if library not in _overlaid:
            error = helper.overlay(os.fsencode(library), address, offset, size, os.fsencode(image["path"]), position)
            if error > 0:
                return {**session(), "untraced": os.strerror(error)}
            if error != _NOT_LOADED:
                _overlaid.add(library)
    helper.rewind_hits()
    reply = session()
    return {**reply, "hits": ctypes.string_at(helper.hits, 4 * helper.rewind_hits())}
