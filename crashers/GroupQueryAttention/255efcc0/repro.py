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

TITLE = 'GroupQueryAttention on WEBGPU gives a wrong result when do_rotary is 1 and position_ids is given'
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
            node('GroupQueryAttention', ['a', 'b', 'c', 'd', 'e', 'f', 'g', 'i', 'j', 'h'], ['k', 'l', 'm'], domain='com.microsoft', do_rotary=1, kv_num_heads=1, num_heads=1, local_window_size=2),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT16, [1, 2, 16]),
            value('b', T.FLOAT16, [1, 2, 16]),
            value('c', T.FLOAT16, [1, 2, 16]),
            value('d', T.FLOAT16, [1, 1, 2, 16]),
            value('e', T.FLOAT16, [1, 1, 2, 16]),
            value('f', T.INT32, [1]),
            value('g', T.INT32, []),
            value('h', T.INT64, [1, 2]),
            value('i', T.FLOAT16, [5, 8]),
            value('j', T.FLOAT16, [5, 8]),
        ],
        outputs=[
            value('l', T.FLOAT16, [None, None, None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 19), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'd': array(T.FLOAT16, [1, 1, 2, 16], [
            0.165, 1.07, -1.63, 0.832, -0.198, -1.362, 1.773, -1.936, -0.478, -1.158, -0.566, -1.897,
            0.124, 0.372, 1.582, -1.17, -1.949, 1.196, 1.282, 1.759, 1.51, -1.734, 0.525, -0.578,
            -1.29, -0.6, -0.878, 1.128, 0.285, 1.167, -1.118, 0.548,
        ]),
        'e': array(T.FLOAT16, [1, 1, 2, 16], [
            -0.935, 1.993, 0.878, 1.186, -1.834, 1.359, -0.624, 1.536, 1.467, 1.145, 1.756, 0.334,
            -0.279, -1.613, 1.101, 1.102, -0.781, -1.033, -0.44, 1.973, -0.14, -0.897, -0.887, 0.834,
            -1.583, 1.23, -0.083, 1.73, -1.376, -0.88, -0.153, -1.075,
        ]),
        'f': array(T.INT32, [1], [3]),
        'g': array(T.INT32, [], [4]),
        'h': array(T.INT64, [1, 2], [3, 4]),
        'a': array(T.FLOAT16, [1, 2, 16], [
            0.5273, -1.309, 0.446, 1.222, -1.503, -0.3606, 2.068, 0.2683, 0.917, -0.2008, -0.2634, -0.6934,
            0.749, -1.094, -0.553, -0.2222, -0.6226, 0.976, 0.733, -0.2339, 1.023, -0.0885, -1.07, 1.462,
            -0.606, 1.373, -1.64, -1.539, -1.1875, 0.06775, 0.6187, 0.00457,
        ]),
        'b': array(T.FLOAT16, [1, 2, 16], [
            0.2405, -2.549, 1.263, 1.341, 0.3853, 0.568, 0.4836, -1.072, 0.4756, -1.16, -1.79, 0.1772,
            0.07733, 0.11115, 1.3545, 0.811, -0.05365, 1.4795, -0.3362, 0.6323, 0.9355, 1.442, -0.7173, -0.193,
            1.16, -0.1266, 1.427, -0.741, -1.016, -1.224, -0.949, 1.698,
        ]),
        'c': array(T.FLOAT16, [1, 2, 16], [
            -0.1864, -1.182, 0.5938, -0.626, 0.01952, -0.5376, 0.858, 0.854, -0.3289, 0.223, 0.509, -0.0562,
            0.6343, 0.5566, -0.8325, -1.001, 0.357, 1.171, 1.78, -0.705, 1.027, 1.547, -1.148, -0.3508,
            1.917, -0.725, -0.7114, -1.926, 0.596, 0.00408, -1.463, 1.038,
        ]),
        'i': array(T.FLOAT16, [5, 8], [
            -0.182, 0.086, 0.35, 0.866, -0.66, -0.885, 0.641, 0.756, 0.326, -0.944, -0.036, -0.836,
            -0.599, 0.875, -0.051, 0.905, 0.441, 0.954, -0.241, -0.715, 0.618, 0.87, -0.686, 0.473,
            0.314, -0.011, 0.838, -0.122, 0.93, -0.226, 0.79, 0.844, -0.5, -0.888, -0.948, -0.361,
            0.805, -0.547, -0.267, 0.32,
        ]),
        'j': array(T.FLOAT16, [5, 8], [
            -0.611, 0.367, 0.834, -0.86, -0.833, 0.144, 0.218, -0.033, 0.931, -0.604, -0.148, -0.45,
            0.255, 0.733, -0.189, 0.346, -0.186, 0.175, 0.414, 0.352, -0.324, -0.652, 0.191, 0.813,
            -0.044, 0.204, -0.34, -0.96, -0.683, -0.054, -0.913, 0.746, -0.771, -0.996, 0.786, 0.226,
            -0.88, -0.288, 0.528, 0.852,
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
    actual = run(load(LEVEL))['l']
    # By the float64 reference and another provider or level.
    reference = array(T.DOUBLE, [1, 1, 4, 16], [
        0.1650390625, 1.0703125, -1.6298828125, 0.83203125, -0.197998046875, -1.3623046875, 1.7734375, -1.935546875, -0.47802734375, -1.158203125, -0.56591796875, -1.8974609375,
        0.1240234375, 0.3720703125, 1.58203125, -1.169921875, -1.94921875, 1.1962890625, 1.2822265625, 1.7587890625, 1.509765625, -1.734375, 0.52490234375, -0.578125,
        -1.2900390625, -0.60009765625, -0.8779296875, 1.1279296875, 0.284912109375, 1.1669921875, -1.1181640625, 0.5478515625, 0.09643059968948364, 0.26468923687934875, 0.4492299556732178, 0.006556808948516846,
        0.41117945313453674, -0.12231146357953548, 1.6188642978668213, -1.5103559494018555, 0.13873468339443207, -0.50714510679245, -1.9292843341827393, -1.308760792016983, -0.19123712182044983, -0.05577031522989273, 0.6284945011138916, -0.11530375480651855,
        0.9213008880615234, -1.4401531219482422, -0.8028395175933838, -0.06084394454956055, -0.1403512954711914, -1.1413145065307617, 0.6926076412200928, -1.5087595880031586, -0.5387142598628998, -1.3612805008888245, -1.6171953678131104, 0.4105144143104553,
        -1.6409282684326172, 0.2536439895629883, -0.12507939338684082, 0.3791136145591736,
    ])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=0.0133)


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
