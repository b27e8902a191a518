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

TITLE = 'MatMulBnb4 on CPU gives a wrong result in float'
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
            node('MatMulBnb4', ['a', 'b', 'c'], ['d'], domain='com.microsoft', K=25, N=2, block_size=16, quant_type=1, transB=0),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [1, 2]),
            value('b', T.UINT8, [25]),
            value('c', T.FLOAT, [4]),
        ],
        outputs=[
            value('d', T.FLOAT, [None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [1, 2], [-1.8685498, -0.34040993]),
        'b': array(T.UINT8, [25], [
            108, 197, 8, 254, 210, 38, 48, 3, 189, 27, 97, 153,
            27, 128, 142, 234, 240, 239, 81, 175, 131, 100, 61, 200,
            125,
        ]),
        'c': array(T.FLOAT, [4], [0.8563172, 1.3960929, 1.0695466, 0.89940935]),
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
    reference = array(T.DOUBLE, [1, 25], [
        -0.01490558862627428, -0.7429872435730865, -0.22992330239986913, 0.25783062847450133, 1.2564905736403489, -0.47091498242600627, -1.7170347612637618, -1.52086684049421, -0.536143086372332, 0.5769371457593786, 0.4760700859418152, 0.21295966594774995,
        0.8853690342101931, 1.5104657745905392, 1.2359871131010252, 0.6029222425891453, -0.7377258034907987, -1.4345317096895704, 1.9196972990394132, -0.7377258034907987, 0.032679422202731484, 1.655681141860696, -0.448787580634873, -0.41981364429802337,
        1.6438814099113288,
    ])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=2.71e-05)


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
