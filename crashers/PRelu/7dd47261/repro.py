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

TITLE = 'PRelu on CUDA gives a wrong result when slope has an infinity'
PROVIDER = 'CUDAExecutionProvider'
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
            node('PRelu', ['a', 'b'], ['c']),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [1, 2, 3, 20, 1]),
            value('b', T.FLOAT, [1, 2, 3, 20, 1]),
        ],
        outputs=[
            value('c', T.FLOAT, [None, None, None, None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 16)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [1, 2, 3, 20, 1], [
            -1.188, -0.504, -0.34, -0.46, 1.601, 0.418, -0.654, 0.594, 1.701, 1.524, 0.14, 0.526,
            0.976, -1.457, -0.528, -1.278, -0.467, 0.583, 0.123, 1.783, 0.579, 0.072, -0.183, 0.701,
            -0.852, -1.345, -1.518, 1.51, -1.39, 1.343, 0.897, 0.824, -0.958, 1.005, 1.121, 1.911,
            1.763, 1.38, -1.775, 1.652, 1.74, -0.761, 0.687, 0.561, 1.145, -0.668, -1.732, -0.942,
            -1.309, -1.066, 0.82, -0.914, 1.338, -0.318, -0.129, -0.304, -0.267, -0.64, 1.771, -1.285,
            -0.545, 0.316, 0.064, -1.526, -0.525, 0.239, -0.481, 0.724, 1.978, 0.288, 0.786, 0.262,
            0.399, -1.17, 1.29, -1.381, 1.258, -0.379, 0.187, -0.18, -0.019, -0.191, -0.007, 1.132,
            1.175, 0.224, -1.266, -0.647, 0.484, 1.834, -0.829, -1.004, -0.305, -1.383, 0.523, 0.43,
            -1.108, -0.586, -1.186, 0.362, 1.183, 0.736, -0.183, -0.267, -0.959, 1.329, -0.569, -0.45,
            0.601, 1.471, -1.439, -0.19, -0.169, -1.619, -0.101, -0.233, 0.205, -1.117, -0.498, -0.0,
        ]),
        'b': array(T.FLOAT, [1, 2, 3, 20, 1], [
            np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf,
            np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf,
            np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf,
            np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf,
            np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf,
            np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf,
            np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf,
            np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf,
            np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf,
            np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf, np.inf,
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
    return open_session(model.SerializeToString(), options, {'use_tf32': '0', 'cudnn_conv_algo_search': 'HEURISTIC'})


def run(session):
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, steps[0])))


def start_provider():
    """Loads a harmless model, which takes a device, a driver and libraries."""
    x, y = (value(name, T.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([node("Mul", ["x", "x"], ["y"])], "harmless", [x], [y])
    harmless = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    open_session(harmless.SerializeToString(), ort.SessionOptions(), {'use_tf32': '0', 'cudnn_conv_algo_search': 'HEURISTIC'})


def stop_if_untested(error):
    if any(phrase in str(error) for phrase in TOO_OLD):
        untested(error)
    # The bug lies beyond this, which has to work.
    try:
        run(load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL))
    except Exception as earlier:
        untested(earlier)


def show_bug():
    actual = run(load(LEVEL))['c']
    # By the float64 reference and another provider or level.
    reference = array(T.DOUBLE, [1, 2, 3, 20, 1], [
        -np.inf, -np.inf, -np.inf, -np.inf, 1.6009999513626099, 0.4180000126361847, -np.inf, 0.593999981880188, 1.7009999752044678, 1.5240000486373901, 0.14000000059604645, 0.5260000228881836,
        0.9760000109672546, -np.inf, -np.inf, -np.inf, -np.inf, 0.5830000042915344, 0.12300000339746475, 1.7829999923706055, 0.5789999961853027, 0.07199999690055847, -np.inf, 0.7009999752044678,
        -np.inf, -np.inf, -np.inf, 1.5099999904632568, -np.inf, 1.343000054359436, 0.8970000147819519, 0.8240000009536743, -np.inf, 1.0049999952316284, 1.121000051498413, 1.9110000133514404,
        1.7630000114440918, 1.3799999952316284, -np.inf, 1.6519999504089355, 1.7400000095367432, -np.inf, 0.6869999766349792, 0.5609999895095825, 1.1449999809265137, -np.inf, -np.inf, -np.inf,
        -np.inf, -np.inf, 0.8199999928474426, -np.inf, 1.3380000591278076, -np.inf, -np.inf, -np.inf, -np.inf, -np.inf, 1.7710000276565552, -np.inf,
        -np.inf, 0.3160000145435333, 0.06400000303983688, -np.inf, -np.inf, 0.23899999260902405, -np.inf, 0.7239999771118164, 1.9780000448226929, 0.2879999876022339, 0.7860000133514404, 0.2619999945163727,
        0.39899998903274536, -np.inf, 1.2899999618530273, -np.inf, 1.2580000162124634, -np.inf, 0.18700000643730164, -np.inf, -np.inf, -np.inf, -np.inf, 1.1319999694824219,
        1.1749999523162842, 0.2240000069141388, -np.inf, -np.inf, 0.48399999737739563, 1.8339999914169312, -np.inf, -np.inf, -np.inf, -np.inf, 0.5230000019073486, 0.4300000071525574,
        -np.inf, -np.inf, -np.inf, 0.3619999885559082, 1.1829999685287476, 0.7360000014305115, -np.inf, -np.inf, -np.inf, 1.3289999961853027, -np.inf, -np.inf,
        0.6010000109672546, 1.4709999561309814, -np.inf, -np.inf, -np.inf, -np.inf, -np.inf, -np.inf, 0.20499999821186066, -np.inf, -np.inf, -0.0,
    ])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=2.36e-05)


if __name__ == "__main__":
    if hasattr(ort, "preload_dlls"):
        ort.preload_dlls()
    start_provider()
    print(TITLE, f"(onnxruntime {ort.__version__})", flush=True)
    sys.excepthook = sys.__excepthook__
    try:
        show_bug()
    except Exception as error:
        if not isinstance(error, AssertionError):
            stop_if_untested(error)
        raise
    print("The bug did not show.")
