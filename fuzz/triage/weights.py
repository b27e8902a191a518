"""External data: read on demand where it is present, and made up where it is missing."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.external_data import content, embed, extent, external_tensors
from ortfuzz.fuzz.triage.locating import data_file, inside
from ortfuzz.fuzz.triage.parsing import LFS_POINTER
from ortfuzz.generators.dtypes import FLOATS
from ortfuzz.generators.graph import Leaf
from ortfuzz.generators.lowering import leaf_data

MAX_EXTERNAL_BYTES = 4 << 40
_SAMPLE = 1 << 14


class Weights:
    """The external data of one model. Every location is checked before any file is opened."""

    def __init__(self, model: onnx.ModelProto, model_path: Path) -> None:
        self._ends: dict[str, int] = {}
        self.size = 0
        for location, offset, length in map(extent, external_tensors(model)):
            self._ends[location] = max(self._ends.get(location, 0), offset + length)
            self.size += length
        if max(self.size, sum(self._ends.values())) > MAX_EXTERNAL_BYTES:
            raise BadInput(f"the model's external data is past the limit of {MAX_EXTERNAL_BYTES >> 40} TiB")
        self._paths = {location: data_file(model_path, location) for location in self._ends}
        self.missing = [location for location, path in self._paths.items() if not self._is_present(path, location)]

    def _is_present(self, path: Path, location: str) -> bool:
        if not path.exists():
            return False
        if not path.is_file():
            raise BadInput(f"the external data {path} is not a regular file")
        if path.stat().st_size >= self._ends[location]:
            return True
        with path.open("rb") as file:
            if file.read(len(LFS_POINTER)) == LFS_POINTER:
                return False
        raise BadInput(
            f"{path} is truncated: the model needs {self._ends[location]:,} bytes of it. "
            "Delete it to go on with made-up weights"
        )

    def embed(self, tensor: onnx.TensorProto) -> None:
        """Move a tensor's data into the tensor itself."""
        location, _, length = extent(tensor)
        embed(tensor, _made_up(tensor, length) if location in self.missing else content(tensor, self._paths[location]))

    def write_stand_ins(self, folder: Path) -> None:
        """Sparse files of the right sizes, which take no space and read as zeros."""
        for location, end in self._ends.items():
            path = inside(folder, location, "the external data path")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    file.truncate(end)
            except OSError as error:
                raise BadInput(
                    f"cannot make a sparse stand-in of {end:,} bytes in {folder}: {error.strerror}"
                ) from error


def _made_up(tensor: onnx.TensorProto, length: int) -> bytes:
    """Weights are scaled so that a product keeps its input's size. Vectors are positive, as variances have to be."""
    reach = 1 / math.sqrt(max(tensor.dims, default=1) or 1)
    span = (0, 1) if tensor.data_type not in FLOATS else (-reach, reach) if len(tensor.dims) > 1 else (0.5, 1)
    sample = leaf_data(Leaf(tensor.name, tensor.data_type, (_SAMPLE + 2,), "initializer", span=span), 0)
    return np.resize(np.frombuffer(numpy_helper.from_array(sample).raw_data, np.uint8), length).tobytes()
