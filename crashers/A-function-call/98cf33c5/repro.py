"""Shows one ONNX Runtime bug, with onnx, numpy and onnxruntime alone.

It exits with 0 if the bug does not show, with 125 if it cannot test, and otherwise fails or dies.
"""

import os
import sys


def untested(reason):
    print("Nothing was tested:", reason, file=sys.stderr)
    sys.exit(125)


# Until the test begins, an error means that a package, a file or a provider is absent or too old.
sys.excepthook = lambda kind, error, _: untested(f"{kind.__name__}: {error}")
os.environ.pop("ORT_LOAD_CONFIG_FROM_MODEL", None)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto as T
from onnx import helper, numpy_helper

TITLE = "A function call on CPU fails to load when a node is inside a function and ScatterElements's data is float16"
PROVIDER = 'CPUExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
# What a release says when it is too old for this test.
TOO_OLD = [
    'has no attribute',
    'incompatible function arguments',
    'valid numpy type',
    'Unsupported model IR version',
    'official released onnx opset',
    'not a registered function/op',
    'This is an invalid model',
    'Invalid tensor data type',
    'NOT_IMPLEMENTED',
    'Failed to find kernel',
    'Provider type for',
]
DISABLED = [] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('f0', ['c', 'd', '', 'a', 'b', 'e'], ['', 'f'], domain='local'),
        ],
        'g',
        inputs=[
            value('a', T.INT8, [None, None, None, None]),
            value('b', T.INT32, [None, None, None, None]),
        ],
        outputs=[
            value('f', T.INT8, [None, None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.INT8, [1, 1, 1, 1], [-86]), 'c'),
            numpy_helper.from_array(array(T.FLOAT16, [1], [0.652]), 'd'),
            numpy_helper.from_array(array(T.INT8, [1, 1, 1, 0], []), 'e'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 23), helper.make_opsetid('com.microsoft', 1), helper.make_opsetid('local', 1)],
    ir_version=11,
    functions=[
        helper.make_function(
            'local',
            'f0',
            ['a', 'b', 'c', 'd', 'e', 'f'],
            ['g', 'h'],
            [
                node('DequantizeLinear', ['a', 'b'], ['g'], domain='com.microsoft'),
                node('ScatterElements', ['d', 'e', 'f'], ['h']),
            ],
            [helper.make_opsetid('', 23), helper.make_opsetid('com.microsoft', 1)],
        ),
    ],
)


def open_session(source, options, provider_options):
    providers = [(PROVIDER, provider_options)]
    session = ort.InferenceSession(source, options, providers, disabled_optimizers=DISABLED, enable_fallback=0)
    session.disable_fallback()
    if session.get_providers()[0] != PROVIDER:
        untested(f"ONNX Runtime fell back from {PROVIDER} to the CPU")
    return session


def load(level):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    return open_session(model.SerializeToString(), options, {})


def stop_if_untested(error):
    if any(phrase in str(error) for phrase in TOO_OLD):
        untested(error)


def show_bug():
    load(LEVEL)


if __name__ == "__main__":
    print(TITLE, f"(onnxruntime {ort.__version__})", flush=True)
    sys.excepthook = sys.__excepthook__
    try:
        show_bug()
    except Exception as error:
        if not isinstance(error, AssertionError):
            stop_if_untested(error)
        raise
    print("The bug did not show.")
