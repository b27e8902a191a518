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

TITLE = 'GroupQueryAttention on CPU gives a wrong result when output present_key is named ""'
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
            node('GroupQueryAttention', ['a', 'b', 'c', 'd', 'e', 'f', 'g'], ['h', '', ''], domain='com.microsoft', kv_num_heads=1, num_heads=1),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT16, [1, 1, 8]),
            value('b', T.FLOAT16, [1, 1, 8]),
            value('c', T.FLOAT16, [1, 1, 8]),
            value('d', T.FLOAT16, [1, 1, 2, 8]),
            value('e', T.FLOAT16, [1, 1, 2, 8]),
            value('f', T.INT32, [1]),
            value('g', T.INT32, []),
        ],
        outputs=[
            value('h', T.FLOAT16, [None, None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'd': array(T.FLOAT16, [1, 1, 2, 8], [
            -0.583, 1.165, -0.913, -0.903, 0.177, 0.738, -1.676, 1.495, 1.524, 0.633, 0.55, -0.051,
            0.556, 0.437, 1.596, -0.967,
        ]),
        'e': array(T.FLOAT16, [1, 1, 2, 8], [
            1.156, 1.738, -0.655, -0.089, 0.741, 1.986, 1.746, 0.084, 0.831, 0.992, 1.374, 1.038,
            1.823, -1.688, -1.27, 0.185,
        ]),
        'f': array(T.INT32, [1], [2]),
        'g': array(T.INT32, [], [3]),
        'c': array(T.FLOAT16, [1, 1, 8], [-2.46, -0.3306, -2.074, 1.36, 0.897, 0.886, -1.28, 1.831]),
        'a': array(T.FLOAT16, [1, 1, 8], [0.1625, 2.46, 0.095, -1.747, 1.465, -0.48, 1.787, -0.632]),
        'b': array(T.FLOAT16, [1, 1, 8], [1.308, -1.717, 2.014, 1.074, -1.209, 1.407, -2.248, -1.29]),
    },
]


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


def run(session):
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, steps[0])))


def stop_if_untested(error):
    if any(phrase in str(error) for phrase in TOO_OLD):
        untested(error)
    # The bug lies beyond this, which has to work.
    try:
        run(load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL))
    except Exception as earlier:
        untested(earlier)


def show_bug():
    actual = run(load(LEVEL))['h']
    # By the float64 reference.
    reference = array(T.DOUBLE, [1, 1, 8], [0.8619430422715275, 1.074944648637062, 1.1355410424346684, 0.9098715548761395, 1.697793661470654, -1.2635170539743439, -0.9248531356168319, 0.1766468039331248])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=0.00821)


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
