"""The operators of ai.onnx.ml that encode features."""

from typing import Any

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Unevaluable, kernel


@kernel("ai.onnx.ml:LabelEncoder")
def _label_encoder(call: Invocation, x: Array) -> Array:
    def listed(prefix: str) -> tuple[str, list[Any]]:
        name, values = next(item for item in call.attributes.items() if item[0].startswith(prefix))
        return name.removeprefix(prefix)[:-1], [v.decode() if isinstance(v, bytes) else v for v in values]

    (_, keys), (kind, values) = listed("keys_"), listed("values_")
    default, dtype = {"string": ("_Unused", object), "int64": (-1, np.int64), "float": (-0.0, np.float64)}[kind]
    # From version 4 any NaN matches a NaN key. Before, it takes the same bits.
    table, default = dict(zip(keys, values, strict=True)), call.get(f"default_{kind}", default)
    for_nan = next((value for key, value in table.items() if key != key), default)
    if call.opset < 4 and for_nan is not default:
        raise Unevaluable("the bits of a NaN key are not modelled")
    found = [table.get(key, default) if key == key else for_nan for key in x.ravel().tolist()]
    return np.array(found, dtype).reshape(x.shape)
