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

TITLE = 'MatMulNBits on CPU gives a wrong result when g_idx is given and zero_points is given'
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
            node('MatMulNBits', ['a', 'c', 'd', 'e', 'b'], ['f'], domain='com.microsoft', K=17, N=2, block_size=16),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [2, 17]),
            value('b', T.INT32, [17]),
        ],
        outputs=[
            value('f', T.FLOAT, [None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.UINT8, [2, 2, 8], [
                123, 255, 153, 7, 165, 35, 59, 201, 100, 141, 158, 52,
                170, 215, 224, 246, 242, 115, 155, 189, 28, 45, 51, 84,
                12, 143, 171, 109, 2, 133, 103, 54,
            ]), 'c'),
            numpy_helper.from_array(array(T.FLOAT, [2, 2], [-0.04950656, 0.011809885, 0.08083551, 0.07781503]), 'd'),
            numpy_helper.from_array(array(T.UINT8, [2, 1], [231, 24]), 'e'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [2, 17], [
            -0.052998517, 0.79815453, 1.1421257, 0.09477714, -0.6290326, 0.59280473, -0.34224015, -1.9338453, 0.30930355, -0.77981293, -1.1436418, 0.038687173,
            -1.7057309, -1.0143672, -1.073571, -1.4584075, 0.20188601, 0.5069828, 0.6523229, -0.564364, -0.46968764, -0.417248, 1.8095975, -0.4087992,
            -1.1487571, -0.5499955, 0.6185228, -0.933397, 1.4576241, 1.3695067, -1.2434133, 0.28287345, -1.6976664, 1.5096685,
        ]),
        'b': array(T.INT32, [17], [
            1, 0, 0, 0, 0, 1, 1, 0, 1, 1, 1, 0,
            1, 0, 1, 0, 1,
        ]),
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
    actual = run(load(LEVEL))['f']
    # By the float64 reference.
    reference = array(T.DOUBLE, [2, 2], [-0.680371578902963, -0.9953698752806625, 0.4035226409033339, 1.4759726021247666])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=3.15e-05)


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
