"""Shows one ONNX Runtime bug, with onnx, numpy and onnxruntime alone.

It exits with 0 if the bug does not show, with 125 if it cannot test, and otherwise fails or dies.

It also needs the package onnxruntime-ep-webgpu, unless the provider is built in. --library FILE names another.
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
os.environ['ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER'] = '1'

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto as T
from onnx import helper, numpy_helper

TITLE = 'FusedConv on WEBGPU gives a wrong result when Z is given'
NAME, LIBRARY = 'webgpu', sys.argv[sys.argv.index("--library") + 1] if "--library" in sys.argv else None
if not LIBRARY and 'WebGpuExecutionProvider' not in ort.get_available_providers():
    import onnxruntime_ep_webgpu

    LIBRARY = onnxruntime_ep_webgpu.get_library_path()
if LIBRARY:
    ort.register_execution_provider_library(NAME, LIBRARY)
OFFERED = [each.ep_name for each in ort.get_ep_devices()] if LIBRARY else ort.get_available_providers()
PROVIDER = next((each for each in OFFERED if each.lower() in (NAME, NAME + "executionprovider")), None)
if PROVIDER is None:
    untested(f"ONNX Runtime has no provider {NAME}")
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
            node('FusedConv', ['a', 'b', 'c', 'd'], ['e'], domain='com.microsoft'),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [2, 3, 2, 3]),
            value('b', T.FLOAT, [2, 3, 2, 2]),
            value('c', T.FLOAT, [2]),
            value('d', T.FLOAT, [2, 2, 1, 2]),
        ],
        outputs=[
            value('e', T.FLOAT, [None, None, None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [2, 3, 2, 3], [
            -0.749, 1.763, 1.694, 1.25, 0.225, 0.281, 1.425, 0.004, -1.142, -0.382, -1.162, -1.263,
            1.331, 0.662, 0.319, 0.884, -0.567, -0.703, -1.396, -0.049, -1.284, -1.378, 1.492, -0.303,
            -0.882, 0.324, 0.283, 1.205, -0.933, -1.751, -1.346, 0.932, 1.555, -0.569, -0.46, -0.333,
        ]),
        'b': array(T.FLOAT, [2, 3, 2, 2], [
            -0.901, -1.261, 0.206, -1.178, -0.843, 1.189, 1.709, -0.987, 0.718, -0.187, 0.003, -0.735,
            1.845, -0.844, 1.024, -1.964, 1.429, 1.634, 0.727, 0.817, -0.28, -1.286, 1.163, -1.062,
        ]),
        'c': array(T.FLOAT, [2], [1.691, -0.212]),
        'd': array(T.FLOAT, [2, 2, 1, 2], [-0.226, -0.528, 1.337, 0.781, -0.376, 1.344, 1.332, 1.91]),
    },
]


def open_session(source, options, provider_options):
    providers = [(PROVIDER, provider_options)]
    if LIBRARY:
        device = next(each for each in ort.get_ep_devices() if each.ep_name == PROVIDER)
        options.add_provider_for_devices([device], provider_options)
        providers = None
    session = ort.InferenceSession(source, options, providers, disabled_optimizers=DISABLED, enable_fallback=0)
    session.disable_fallback()
    if session.get_providers()[0] != PROVIDER:
        untested(f"ONNX Runtime fell back from {PROVIDER} to the CPU")
    return session


def load(level):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    return open_session(model.SerializeToString(), options, {'preserveDevice': '1'})


def run(session):
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, steps[0])))


def start_provider():
    """Loads a harmless model, which takes a device, a driver and libraries."""
    x, y = (value(name, T.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([node("Mul", ["x", "x"], ["y"])], "harmless", [x], [y])
    harmless = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    open_session(harmless.SerializeToString(), ort.SessionOptions(), {'preserveDevice': '1'})


def stop_if_untested(error):
    if any(phrase in str(error) for phrase in TOO_OLD):
        untested(error)
    # The bug lies beyond this, which has to work.
    try:
        run(load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL))
    except Exception as earlier:
        untested(earlier)


def show_bug():
    actual = run(load(LEVEL))['e']
    # By the float64 reference and another provider or level.
    reference = array(T.DOUBLE, [2, 2, 1, 2], [0.4579538864338808, -4.016084959289023, 0.31525009107496205, -2.17487058667261, 3.897800262215826, 6.181420026469903, -7.367711127023341, 1.1887270731124593])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=0.000103)


if __name__ == "__main__":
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
