"""The entry point: it runs a command, and turns whatever happens into an exit status."""

import gc
import io
import os
import sys

import typer

from ortfuzz.fuzz.cli.commands import application
from ortfuzz.fuzz.cli.signals import interrupt_on_signals
from ortfuzz.fuzz.errors import Interrupted, OrtfuzzError
from ortfuzz.fuzz.system import bind_to_us, collect_seldom, end_children


def main() -> None:
    # Tiny arrays gain nothing from threads, and a campaign has a process on every core already.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    command = [word for word in sys.argv[1:] if not word.startswith("-")][:1]
    if command == ["run"]:
        # The huge pages that numpy wants for a large array outlast it, and fill the gaps that the heap has given back.
        os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    collect_seldom()
    interrupt_on_signals()
    # A child that is bound only after its start would outlive a kill that came between the two.
    bind_to_us(os.getpid())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = application(command)(standalone_mode=False)
    except OrtfuzzError as error:
        status = _fail(str(error))
    except (Interrupted, typer.Abort):
        end_children()
        status = _fail("interrupted")
    except Exception as error:
        if hasattr(error, "show"):  # a usage error
            error.show()
        else:
            # Python's own status for an uncaught error is 1, which would read as "findings".
            import traceback

            traceback.print_exc()
        status = 2
    # On its way out Python would collect all that was imported, which takes a quarter of a second.
    gc.freeze()
    sys.exit(status or 0)


def _fail(message: str) -> int:
    from ortfuzz.fuzz.report.templates import one_line

    print(f"error: {one_line(message)}", file=sys.stderr)
    if "--json" in sys.argv:
        import json

        print(json.dumps({"error": message, "findings": []}))
    return 2
