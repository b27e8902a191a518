"""Finds the model in whatever a user sent, without trusting any path in it."""

import stat
import zipfile
import zlib
from pathlib import Path, PurePosixPath, PureWindowsPath

from ortfuzz.fuzz.errors import BadInput

MAX_ARCHIVE_BYTES = 8 << 30
MAX_ARCHIVE_MEMBERS = 10_000
MAX_COMPRESSION_RATIO = 1000
_MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".onnxtext", ".ort")
_SEARCH_DEPTH = 3


def inside(folder: Path, relative: str, what: str, *also: Path) -> Path:
    """The path that `relative` names, unless it leaves `folder`, through `..`, a root or a symbolic link.

    A link may `also` lead into these folders.
    """
    posix = PurePosixPath(relative.replace("\\", "/"))
    if (
        relative
        and "\0" not in relative
        and not (posix.is_absolute() or PureWindowsPath(relative).drive or ".." in posix.parts)
    ):
        try:
            if any((folder / posix).resolve().is_relative_to(each.resolve()) for each in (folder, *also)):
                return folder / posix
        except (OSError, RuntimeError):
            pass
    raise BadInput(
        f"refusing {what} {relative!r}: it leads outside {folder}. If you trust it, copy the real file there"
    )


def data_file(model: Path, location: str) -> Path:
    """As in ORT, a model that is itself a link may have its data beside its real file, as in Hugging Face's cache."""
    return inside(model.parent, location, "the external data path", model.resolve().parent)


def locate_model(path: Path, scratch: Path) -> Path:
    """`path` is a model, or a folder or zip that holds one. A zip is unpacked under `scratch`."""
    if not path.exists():
        raise BadInput(f"{path} does not exist")
    if path.is_file() and _is_zip(path):
        return _only_model(_unpack(path, scratch / "archive"), path)
    if path.is_dir():
        return _only_model(path, path)
    if not path.is_file():
        raise BadInput(f"{path} is not a regular file")
    return path


def _is_zip(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error


def _only_model(folder: Path, shown: Path) -> Path:
    for depth in range(_SEARCH_DEPTH + 1):
        found = [
            path
            for path in sorted(folder.glob("*/" * depth + "*"))
            if path.suffix.lower() in _MODEL_SUFFIXES and path.is_file() and not path.name.startswith("._")
        ]
        found = [path for path in found if path.name == "model.onnx"] or found
        if len(found) == 1:
            return found[0]
        if found:
            names = ", ".join(str(path.relative_to(folder)) for path in found[:8])
            raise BadInput(f"{shown} holds several models ({names}). Name one of them")
    raise BadInput(f"{shown} holds no .onnx file")


def _unpack(path: Path, folder: Path) -> Path:
    folder.mkdir()
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            size = sum(member.file_size for member in members)
            if len(members) > MAX_ARCHIVE_MEMBERS or size > MAX_ARCHIVE_BYTES:
                raise BadInput(
                    f"{path} is past the limit of {MAX_ARCHIVE_MEMBERS:,} files and {MAX_ARCHIVE_BYTES >> 30} GiB. "
                    "Unpack it first"
                )
            if size > max(MAX_COMPRESSION_RATIO * path.stat().st_size, 1 << 28):
                raise BadInput(
                    f"{path} unpacks to over {MAX_COMPRESSION_RATIO} times its size, which is past the limit"
                )
            for member in members:
                inside(folder, member.filename, "the archive member")
                if stat.S_ISLNK(member.external_attr >> 16):
                    raise BadInput(f"refusing the archive member {member.filename!r}: it is a symbolic link")
            archive.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError, OSError) as error:
        raise BadInput(f"cannot unpack {path}: {error}") from error
    return folder
