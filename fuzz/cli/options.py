"""The options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ortfuzz.fuzz.cli.config import read_defaults


class CudaMode(StrEnum):
    AUTO = "auto"
    GPU = "gpu"
    DRY = "dry"
    OFF = "off"


class BuildsAction(StrEnum):
    LIST = "list"
    FETCH = "fetch"
    PRUNE = "prune"


STORE = Path("crashers")

Ort = Annotated[
    str | None,
    typer.Option(
        metavar="BUILD",
        help="gpu@1.27.0, cpu@1.23.2, gpu, cpu, a wheel, a folder or a Python interpreter. "
        "The default is the installed ORT, else the newest release.",
    ),
]
Cuda = Annotated[
    CudaMode, typer.Option(help="auto takes a GPU if one works, else dry CUDA. gpu fails rather than fall back.")
]
Providers = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME[=LIBRARY]", help="Test this provider: webgpu, one that is built in, or a plugin with its library."
    ),
]
Processor = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Emulate it: sse4, avx, avx2, aarch64, aarch64-v8, aarch64-i8mm, aarch64-sve or aarch64-sme. Or native.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]
Jobs = Annotated[
    int | None, typer.Option(min=1, max=1024, help="Parallel workers. The default is the number of cores.")
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The store of crashers.")]
Model = Annotated[
    Path, typer.Argument(metavar="MODEL|CRASHER", help="A model file, a folder or zip that holds one, or a crasher.")
]
Inputs = Annotated[
    Path | None,
    typer.Option(help="An .npz, .npy or Polygraphy file, or a test_data_set folder. Else they are invented."),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape", metavar="NAME=2,3", help="The shape of an invented input, or the size of a symbolic dimension."
    ),
]
SessionOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--session-option",
        metavar="KEY=VALUE",
        help="A session config entry, or an attribute of SessionOptions such as intra_op_num_threads.",
    ),
]
FreeDimensions = Annotated[
    list[str] | None,
    typer.Option("--free-dimension", metavar="NAME=SIZE", help="Have ORT fix the size of a symbolic dimension."),
]
Runs = Annotated[
    int | None,
    typer.Option(
        min=1, max=1000, metavar="N", help="Run it so often, with its state fed back. 3 if it has any, else 1."
    ),
]
State = Annotated[
    list[str] | None,
    typer.Option(
        metavar="OUTPUT=INPUT", help="Feed this output back as that input; with no INPUT, do not feed it back."
    ),
]
ProviderOptions = Annotated[
    list[str] | None, typer.Option("--provider-option", metavar="KEY=VALUE", help="An option of the provider.")
]
Timeout = Annotated[float | None, typer.Option(min=0.01, metavar="SECONDS", help="When one session counts as hung.")]
Memory = Annotated[int | None, typer.Option(min=1, metavar="MIB", help="The most memory that one worker may hold.")]
TimeLimit = Annotated[
    float | None,
    typer.Option("--time", min=0, metavar="SECONDS", help="End after this long, keeping the best so far."),
]
IndexUrl = Annotated[
    str | None, typer.Option(metavar="URL", help="A package index to use in place of pip's, such as a nightly feed.")
]
Pre = Annotated[bool, typer.Option("--pre", help="Include pre-releases and nightly builds.")]


def _read_config(context: typer.Context, path: Path | None) -> None:
    if path:
        context.default_map = read_defaults(path)[context.info_name or ""]


Config = Annotated[
    Path | None, typer.Option(metavar="FILE", is_eager=True, callback=_read_config, help="A TOML file of options.")
]
