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

TITLE = 'MatMulNBits on CPU gives a wrong result when accuracy_level is 4'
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
            node('MatMulNBits', ['a', 'c', 'b'], ['d'], domain='com.microsoft', K=17, N=2, accuracy_level=4, block_size=16),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [2, 17]),
            value('b', T.FLOAT, [2, 2]),
        ],
        outputs=[
            value('d', T.FLOAT, [None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.UINT8, [2, 2, 8], [
                17, 187, 137, 16, 73, 177, 153, 239, 231, 9, 101, 135,
                218, 140, 210, 244, 234, 128, 232, 31, 101, 35, 225, 10,
                127, 178, 254, 199, 188, 221, 93, 57,
            ]), 'c'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [2, 17], [
            0.7694762, 0.8055456, -0.7455534, -1.8603144, -1.9925947, -1.997576, -0.34678388, -1.1629255, -0.5414156, 1.0643153, -0.7925715, 0.45692945,
            1.1834166, -0.95690954, -1.0490832, -0.5102582, 1.1315153, 0.409711, -1.2880301, -0.9145705, -1.4254361, -0.5360633, -0.1958948, 0.2925547,
            -0.18312265, 0.8159495, -0.53925157, -0.65223014, -0.95037335, 0.1427938, -0.162568, -0.07287928, 1.4839692, -1.508453,
        ]),
        'b': array(T.FLOAT, [2, 2], [0.039337173, 0.012135639, 0.041268624, 0.06729623]),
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
    actual = run(load(LEVEL))['d']
    # By the float64 reference.
    reference = array(T.DOUBLE, [2, 2], [-0.7209791824776384, 0.31593795108842704, 0.4350796329172968, -0.8689093027027812])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=0.0265)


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
