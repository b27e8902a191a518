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

TITLE = "LayerNormFusionL2 makes the model fail to load when Cast's input is double and Cast is of version 9 or later"
PROVIDER = 'CPUExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
# What a release says when it is too old for this test.
TOO_OLD = [
    'has no attribute',
    'incompatible function arguments',
    'valid numpy type',
]
DISABLED = ['LayerNormFusionL2'] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('Cast', ['a'], ['f'], to=1),
            node('ReduceMean', ['f'], ['g'], axes=[-1]),
            node('Sub', ['f', 'g'], ['h']),
            node('Pow', ['h', 'b'], ['i']),
            node('ReduceMean', ['i'], ['j'], axes=[-1]),
            node('Add', ['j', 'c'], ['k']),
            node('Sqrt', ['k'], ['l']),
            node('Div', ['h', 'l'], ['m']),
            node('Mul', ['m', 'd'], ['n']),
            node('Add', ['n', 'e'], ['o']),
        ],
        'g',
        inputs=[
            value('a', T.DOUBLE, [1, 1]),
        ],
        outputs=[
            value('o', T.FLOAT, [None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT, [], [2.0]), 'b'),
            numpy_helper.from_array(array(T.FLOAT, [], [0.01]), 'c'),
            numpy_helper.from_array(array(T.FLOAT, [1], [-0.427]), 'd'),
            numpy_helper.from_array(array(T.FLOAT, [1], [-0.987]), 'e'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 14)],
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
