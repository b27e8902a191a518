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

TITLE = 'MatMulNBits on WEBGPU gives a wrong result in float'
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
            node('MatMulNBits', ['a', 'b', 'c'], ['d'], domain='com.microsoft', K=32, N=2, block_size=64),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [2, 32]),
            value('b', T.UINT8, [2, 1, 32]),
        ],
        outputs=[
            value('d', T.FLOAT, [None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT, [2, 1], [-0.04957905, 0.0100293895]), 'c'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [2, 32], [
            1.642004, -1.8286285, 0.5922792, 1.0441202, -1.7513765, 0.72662395, -1.8190433, 1.1304482, 0.51022923, 1.748565, 0.41260865, 1.4563459,
            -0.42079017, -1.514686, -0.74612737, -1.2962265, 1.6261544, 1.5893883, -1.2601538, -0.18300804, -0.3285012, -0.095138356, 0.39588842, 1.0075114,
            1.0181241, -1.4814693, -0.03574179, -1.4238447, -0.15237564, 0.4338454, -1.0258873, -0.640175, -1.1481954, 0.95953214, 1.1541684, -1.4581056,
            -0.06767602, -1.7059482, 0.49285614, 0.18025431, -1.1668736, 1.3906783, 0.21073082, 0.5327205, 1.2896233, -0.1269171, -1.2909412, -0.9338593,
            1.8754214, -1.7382083, -0.33977166, 0.23946314, -0.97544676, -1.4429675, 0.41469842, -0.75263304, 1.0118163, 1.8438315, -1.7234479, -0.08640361,
            -1.3186532, -0.7710066, 0.16603231, -1.549441,
        ]),
        'b': array(T.UINT8, [2, 1, 32], [
            241, 113, 1, 182, 221, 58, 218, 52, 93, 88, 131, 151,
            197, 201, 203, 183, 92, 196, 177, 222, 84, 135, 164, 250,
            15, 205, 26, 55, 224, 124, 171, 21, 198, 182, 228, 72,
            32, 185, 69, 185, 130, 217, 185, 27, 168, 131, 32, 123,
            102, 116, 184, 69, 206, 49, 46, 146, 43, 168, 103, 76,
            54, 86, 183, 235,
        ]),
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
    actual = run(load(LEVEL))['d']
    # By the float64 reference and another provider or level.
    reference = array(T.DOUBLE, [2, 2], [0.9064205333318851, -0.34028984084181896, -2.0061524195844753, 0.0446593943278481])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=2.59e-05)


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
