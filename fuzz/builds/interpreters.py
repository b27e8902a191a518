"""Finds Python interpreters, for builds that have no wheel for the running one."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ortfuzz.fuzz.errors import BuildUnavailable

# The worker is written for 3.8 and later.
_MINORS = range(15, 7, -1)


@dataclass(frozen=True)
class Interpreter:
    path: str
    version: str

    @property
    def tag(self) -> str:
        return "cp" + self.version.replace(".", "")


RUNNING = Interpreter(sys.executable, "{}.{}".format(*sys.version_info))


def ask(python: str, code: str) -> str:
    """What `python` prints for `code`. The working directory stays off its module path."""
    code = f"import sys; sys.path[:] = filter(None, sys.path); {code}"
    try:
        result = subprocess.run(
            [python, "-c", code], capture_output=True, text=True, timeout=60, stdin=subprocess.DEVNULL, check=True
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise BuildUnavailable(f"{python} does not run as a Python interpreter") from error
    return result.stdout.strip()


@cache
def interpreter_at(python: str) -> Interpreter:
    return Interpreter(python, ask(python, "print('%d.%d' % sys.version_info[:2])"))


@cache
def others() -> tuple[Interpreter, ...]:
    """One working interpreter for each other version, from ORTFUZZ_PYTHONS, PATH and pyenv, in that order."""
    given = os.environ.get("ORTFUZZ_PYTHONS", "").split(os.pathsep)
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    on_path = [shutil.which(f"python3.{minor}") for minor in _MINORS]
    in_pyenv = [str(path) for minor in _MINORS for path in pyenv.glob(f"versions/3.{minor}.*/bin/python")]
    found = {RUNNING.version: RUNNING}
    for python in filter(None, [*given, *on_path, *in_pyenv]):
        try:
            interpreter = interpreter_at(python)
        except BuildUnavailable:
            if python in given:
                raise
            continue
        found.setdefault(interpreter.version, interpreter)
    return tuple(found.values())[1:]


def for_tag(tag: str) -> Interpreter | None:
    """An interpreter that can import binaries built for a tag such as `cp311`."""
    return RUNNING if tag == RUNNING.tag else next((other for other in others() if other.tag == tag), None)
