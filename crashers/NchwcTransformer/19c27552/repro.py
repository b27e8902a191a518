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

import tempfile

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto as T
from onnx import helper, numpy_helper

TITLE = 'NchwcTransformer makes the model fail to load when the model is saved and loaded again and a node is inside Scan'
PROVIDER = 'CPUExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_ENABLE_LAYOUT
# What a release says when it is too old for this test.
TOO_OLD = [
    'has no attribute',
    'incompatible function arguments',
    'valid numpy type',
]
DISABLED = ['NchwcTransformer'] if "--disable" in sys.argv else []
FOLDER = tempfile.TemporaryDirectory()

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('Conv', ['a', 'b'], ['c']),
            node('Scan', ['c', 'c'], ['d', 'e'], body=helper.make_graph(
                [
                    node('GlobalAveragePool', ['f'], ['h']),
                    node('Identity', ['f'], ['i']),
                ],
                'g',
                inputs=[
                    value('f', T.FLOAT, [1, 8, 2, 2]),
                    value('g', T.FLOAT, [8, 2, 2]),
                ],
                outputs=[
                    value('i', T.FLOAT, [None, None, None, None]),
                    value('h', T.FLOAT, [None, None, None, None]),
                ],
            ), num_scan_inputs=1),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [1, 1, 3, 3]),
        ],
        outputs=[
            value('e', T.FLOAT, [None, None, None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT, [8, 1, 2, 2], [
                0.023, 0.157, 0.383, -0.707, -0.348, -0.839, 0.087, -0.666, 0.08, 0.409, 0.54, 0.215,
                -0.068, -0.697, -0.709, 0.624, -0.277, 0.944, -0.615, -0.547, 0.709, 0.111, -0.622, 0.654,
                0.043, -0.069, 0.601, 0.571, -0.946, -0.803, 0.989, 0.645,
            ]), 'b'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17)],
    ir_version=10,
)


def open_session(source, options, provider_options):
    providers = [(PROVIDER, provider_options)]
    session = ort.InferenceSession(source, options, providers, disabled_optimizers=DISABLED, enable_fallback=0)
    session.disable_fallback()
    if session.get_providers()[0] != PROVIDER:
        untested(f"ONNX Runtime fell back from {PROVIDER} to the CPU")
    return session


def load(level, path=None, **attributes):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    for key, setting in {"intra_op_num_threads": 1, **attributes}.items():
        setattr(options, key, setting)
    return open_session(path or model.SerializeToString(), options, {})


def load_with_steps(level, **attributes):
    path = os.path.join(tempfile.mkdtemp(dir=FOLDER.name), 'model.onnx')
    load(level, optimized_model_filepath=path, **attributes)
    return load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL, path, **attributes)


def stop_if_untested(error):
    if any(phrase in str(error) for phrase in TOO_OLD):
        untested(error)
    # The bug lies beyond this, which has to work.
    try:
        load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL)
    except Exception as earlier:
        untested(earlier)


def show_bug():
    load_with_steps(LEVEL)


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
