"""Shows one ONNX Runtime bug, with onnx, numpy and onnxruntime alone.

It exits with 0 if the bug does not show, with 125 if it cannot test, and otherwise fails or dies.

With --disable, the blamed optimizer is switched off.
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

TITLE = 'AttentionFusion makes the model fail to load when the result of MatMul is also a graph output'
PROVIDER = 'CPUExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
# What a release says when it is too old for this test.
TOO_OLD = [
    'has no attribute',
    'incompatible function arguments',
    'valid numpy type',
]
DISABLED = ['AttentionFusion'] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('LayerNormalization', ['a', 'c', 'd'], ['t']),
            node('MatMul', ['t', 'e'], ['u']),
            node('Add', ['u', 'f'], ['v']),
            node('Reshape', ['v', 'g'], ['w']),
            node('Transpose', ['w'], ['x'], perm=[0, 2, 1, 3]),
            node('MatMul', ['t', 'h'], ['y']),
            node('Add', ['y', 'i'], ['z']),
            node('Reshape', ['z', 'j'], ['aa']),
            node('Transpose', ['aa'], ['ab'], perm=[0, 2, 3, 1]),
            node('MatMul', ['t', 'k'], ['ac']),
            node('Add', ['ac', 'l'], ['ad']),
            node('Reshape', ['ad', 'm'], ['ae']),
            node('Transpose', ['ae'], ['af'], perm=[0, 2, 1, 3]),
            node('Unsqueeze', ['b'], ['ag'], axes=[1]),
            node('Unsqueeze', ['ag'], ['ah'], axes=[2]),
            node('Cast', ['ah'], ['ai'], to=1),
            node('Sub', ['n', 'ai'], ['aj']),
            node('Mul', ['aj', 'o'], ['ak']),
            node('MatMul', ['x', 'ab'], ['al']),
            node('Div', ['al', 'p'], ['am']),
            node('Add', ['am', 'ak'], ['an']),
            node('Softmax', ['an'], ['ao'], axis=3),
            node('MatMul', ['ao', 'af'], ['ap']),
            node('Transpose', ['ap'], ['aq'], perm=[0, 2, 1, 3]),
            node('Reshape', ['aq', 'q'], ['ar']),
            node('MatMul', ['ar', 'r'], ['as']),
            node('Add', ['as', 's'], ['at']),
            node('Add', ['at', 't'], ['au']),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [1, 1, 2]),
            value('b', T.INT64, [1, 1]),
        ],
        outputs=[
            value('au', T.FLOAT, [None, None, None]),
            value('al', T.FLOAT, [None, None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT, [2], [-0.498, 0.332]), 'c'),
            numpy_helper.from_array(array(T.FLOAT, [2], [-0.782, -0.544]), 'd'),
            numpy_helper.from_array(array(T.FLOAT, [2, 2], [0.836, -0.557, -0.79, -0.313]), 'e'),
            numpy_helper.from_array(array(T.FLOAT, [2], [-0.134, -0.509]), 'f'),
            numpy_helper.from_array(array(T.INT64, [4], [0, 0, 1, 2]), 'g'),
            numpy_helper.from_array(array(T.FLOAT, [2, 2], [-0.81, -0.083, -0.051, 0.734]), 'h'),
            numpy_helper.from_array(array(T.FLOAT, [2], [-0.977, 0.011]), 'i'),
            numpy_helper.from_array(array(T.INT64, [4], [0, 0, 1, 2]), 'j'),
            numpy_helper.from_array(array(T.FLOAT, [2, 2], [0.328, -0.831, -0.204, -0.342]), 'k'),
            numpy_helper.from_array(array(T.FLOAT, [2], [-0.292, -0.65]), 'l'),
            numpy_helper.from_array(array(T.INT64, [4], [0, 0, 1, 2]), 'm'),
            numpy_helper.from_array(array(T.FLOAT, [], [1.0]), 'n'),
            numpy_helper.from_array(array(T.FLOAT, [], [-10000.0]), 'o'),
            numpy_helper.from_array(array(T.FLOAT, [], [1.4142135]), 'p'),
            numpy_helper.from_array(array(T.INT64, [3], [0, 0, 2]), 'q'),
            numpy_helper.from_array(array(T.FLOAT, [2, 2], [0.27, -0.873, -0.73, -0.903]), 'r'),
            numpy_helper.from_array(array(T.FLOAT, [2], [-0.158, -0.55]), 's'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 12)],
    ir_version=10,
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
    # The bug lies beyond this, which has to work.
    try:
        load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL)
    except Exception as earlier:
        untested(earlier)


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
