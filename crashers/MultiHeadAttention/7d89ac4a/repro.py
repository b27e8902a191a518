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

TITLE = 'MultiHeadAttention on CPU gives a wrong result when cache_indirection is given, attention_bias is given and query has certain values'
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
            node('MultiHeadAttention', ['a', 'b', 'c', '', '', 'h', 'd', 'e', 'f', 'g'], ['i', 'j', 'k'], domain='com.microsoft', num_heads=2),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [2, 1, 2]),
            value('b', T.FLOAT, [2, 1, 2]),
            value('c', T.FLOAT, [2, 1, 2]),
            value('d', T.FLOAT, [2, 2, 2, 1]),
            value('e', T.FLOAT, [2, 2, 2, 1]),
            value('f', T.INT32, []),
            value('g', T.INT32, [2, 1, 2]),
            value('h', T.FLOAT, [2, 1, 1, 2]),
        ],
        outputs=[
            value('i', T.FLOAT, [None, None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [2, 1, 2], [1.625, 0.579, -0.228, 1.225]),
        'b': array(T.FLOAT, [2, 1, 2], [-0.744, -0.674, 1.678, 0.97]),
        'c': array(T.FLOAT, [2, 1, 2], [-1.519, -0.611, 0.983, -0.149]),
        'd': array(T.FLOAT, [2, 2, 2, 1], [-0.306, 0.534, 0.361, -0.099, -0.964, 0.067, 0.835, 1.023]),
        'e': array(T.FLOAT, [2, 2, 2, 1], [-0.669, -0.816, 1.989, -1.586, 1.997, -1.232, 0.619, -0.503]),
        'f': array(T.INT32, [], [1]),
        'g': array(T.INT32, [2, 1, 2], [0, 0, 0, 0]),
        'h': array(T.FLOAT, [2, 1, 1, 2], [1.668, 1.726, -1.196, -0.63]),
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
    actual = run(load(LEVEL))['i']
    # By the float64 reference.
    reference = array(T.DOUBLE, [2, 1, 2], [-0.9598232588401165, 1.0324772654684624, 1.4992202806742285, 0.10051786921992749])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=2.98e-05)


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
