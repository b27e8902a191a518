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

TITLE = 'LSTM on CPU gives a wrong result when activations has Softplus, P is given and X has certain sizes, such as 2'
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
            node('LSTM', ['a', 'b', 'c', '', '', '', 'd', 'e'], ['f'], activations=['Softplus', 'Tanh', 'Tanh'], hidden_size=3),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [3, 1, 2]),
            value('b', T.FLOAT, [1, 12, 2]),
            value('c', T.FLOAT, [1, 12, 3]),
            value('d', T.FLOAT, [1, 1, 3]),
            value('e', T.FLOAT, [1, 9]),
        ],
        outputs=[
            value('f', T.FLOAT, [None, None, None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 22)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [3, 1, 2], [-0.948, 0.635, -0.679, 1.518, 1.0, -1.041]),
        'b': array(T.FLOAT, [1, 12, 2], [
            -0.27421582, 1.0354462, 1.0593455, -0.4063558, 0.72931165, 0.9773818, -0.90338165, 0.42676222, -0.47225046, -0.8420295, -0.7481595, 0.17910242,
            0.07375415, 0.76690793, 0.08623756, 0.53063214, -0.6304308, 0.22976302, 0.4074487, -0.41070998, -0.7235663, 0.1348644, 0.92874366, 0.6522066,
        ]),
        'c': array(T.FLOAT, [1, 12, 3], [
            0.034338716, -0.54843843, 0.14429864, -0.5877021, 0.6216409, 0.80145985, 0.29613388, -0.8387786, 0.2594908, -0.04243867, 0.1317587, 0.39219806,
            0.6144179, -0.29043698, -0.04615765, 0.31755796, -0.084173664, 0.40962565, 0.45984006, -0.83614075, 0.30543754, -0.6764848, 0.83487463, -0.46760276,
            0.20222296, -0.78596455, 0.5490739, -0.20989423, -0.22596161, -0.2336826, -0.58010656, 0.62103283, 0.54030895, -0.86331254, 0.46139944, -0.24924105,
        ]),
        'd': array(T.FLOAT, [1, 1, 3], [1.8101435, -1.0574195, 0.42832193]),
        'e': array(T.FLOAT, [1, 9], [-0.84041834, -0.24766736, -0.6950466, 0.93775105, -0.261623, -0.42136243, 0.5779629, 0.7523758, 0.14362867]),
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
    reference = array(T.DOUBLE, [3, 1, 1, 3], [3.726390017584206, -0.18897481981361042, 0.2965422724627439, 12.923692295923596, -0.0942425020152258, -2.676615129806635, 134.37373070011535, -0.002260550270549264, -4.355591578939898])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=0.0115)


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
