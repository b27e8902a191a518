"""The entry point: it runs a command, and turns whatever happens into an exit status."""

import os
import sys

import typer

from ortfuzz.fuzz.cli.commands import fuzzing, models, upkeep
from ortfuzz.fuzz.errors import OrtfuzzError

app = typer.Typer(
    help="Finds ONNX Runtime bugs, and saves each as a repro of a few hundred bytes.\n\n"
    "Exit status: 0 nothing new; 1 findings; 2 the job could not be done; 125 this build can't tell.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    *(fuzzing.run, fuzzing.replay),
    *(models.check, models.reduce, models.triage, models.bisect),
    *(upkeep.report, upkeep.merge, upkeep.mark, upkeep.builds, upkeep.doctor),
):
    app.command()(command)


def main() -> None:
    # Tiny arrays gain nothing from threads, and a campaign has a process on every core already.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        status = app(standalone_mode=False)
    except OrtfuzzError as error:
        status = _fail(str(error))
    except (KeyboardInterrupt, typer.Abort):
        status = _fail("interrupted")
    except Exception as error:
        if hasattr(error, "show"):  # a usage error
            error.show()
        else:
            # Python's own status for an uncaught error is 1, which would read as "findings".
            import traceback

            traceback.print_exc()
        status = 2
    sys.exit(status or 0)


def _fail(message: str) -> int:
    from ortfuzz.fuzz.store.templates import one_line

    print(f"error: {one_line(message)}", file=sys.stderr)
    if "--json" in sys.argv:
        import json

        print(json.dumps({"error": message, "findings": []}))
    return 2
