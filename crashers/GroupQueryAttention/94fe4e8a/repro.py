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

TITLE = 'GroupQueryAttention on CPU gives a wrong result when output present_key is not asked for'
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
            node('GroupQueryAttention', ['a', '', '', 'b', 'c', 'd', 'e'], ['f'], domain='com.microsoft', kv_num_heads=1, num_heads=1),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [1, 2, 24]),
            value('b', T.FLOAT, [1, 1, 3, 8]),
            value('c', T.FLOAT, [1, 1, 3, 8]),
            value('d', T.INT32, [1]),
            value('e', T.INT32, []),
        ],
        outputs=[
            value('f', T.FLOAT, [None, None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [1, 2, 24], [
            0.973, 1.131, -1.865, -1.507, -1.03, 0.12, -1.058, 0.953, 1.729, -0.114, 0.245, 1.651,
            -1.502, -1.813, -1.221, -1.834, 1.565, 1.009, -1.179, 1.951, -1.343, 0.542, 0.717, 1.589,
            -1.26, 1.139, -0.852, 1.68, 1.032, 1.046, 1.278, -1.831, 1.319, -1.319, 1.074, -0.185,
            1.536, 1.035, -0.069, -1.572, -1.814, -1.111, 0.809, 1.861, 1.307, 1.051, -0.302, -1.959,
        ]),
        'b': array(T.FLOAT, [1, 1, 3, 8], [
            -0.165, 0.557, -1.145, 0.231, 1.062, 0.839, -0.08, -0.519, 1.494, -0.497, 1.161, 0.605,
            1.413, 0.817, 0.482, 1.206, -0.266, -1.052, -0.792, -1.112, -0.481, 1.297, 0.038, 0.694,
        ]),
        'c': array(T.FLOAT, [1, 1, 3, 8], [
            1.836, 1.901, -1.819, -1.062, 0.299, -0.945, -0.154, -1.924, 0.375, -1.601, -0.917, 0.514,
            0.35, 1.485, -0.451, -1.39, -0.806, 1.365, 0.73, 0.852, 0.091, -1.555, 1.441, -0.307,
        ]),
        'd': array(T.INT32, [1], [4]),
        'e': array(T.INT32, [], [5]),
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
    reference = array(T.DOUBLE, [1, 2, 8], [
        0.29801206502711675, 1.24772391179403, -0.31049127286242156, 0.5201868414810452, -0.06062726643464063, -0.8781655674105892, 0.8053084014039957, -0.49117951875296634, 1.0083849754025995, 1.1099976509552156, -1.1712314668602188, -0.19319150611097127,
        0.3443374220297392, -0.3988225271352002, -0.06112090617386821, -1.5805654816235697,
    ])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=3.03e-05)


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
