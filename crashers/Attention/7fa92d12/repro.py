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

TITLE = 'Attention on CUDA, as its function body, gives a wrong result when scale is 0.5, softmax_precision is 16, Attention has more than 4 inputs and Q has a negative value'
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
            node('Attention', ['a', 'b', 'c', '', 'd', 'e'], ['f', 'g', 'h'], kv_num_heads=1, q_num_heads=4, scale=0.5, softmax_precision=16),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [1, 1, 132]),
            value('b', T.FLOAT, [1, 1, 33]),
            value('c', T.FLOAT, [1, 1, 33]),
            value('d', T.FLOAT, [1, 1, 1, 33]),
            value('e', T.FLOAT, [1, 1, 1, 33]),
        ],
        outputs=[
            value('f', T.FLOAT, [None, None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 25)],
    ir_version=13,
)
steps = [
    {
        'a': array(T.FLOAT, [1, 1, 132], [
            -1.844, -1.861, -1.852, 0.01, -0.427, 0.257, 1.635, -0.199, -1.71, -0.675, -0.531, -1.048,
            0.222, -0.452, -0.834, 0.051, 1.359, -0.73, 0.572, -0.228, -1.884, -1.012, 1.061, -0.487,
            1.551, 0.391, -1.857, -1.475, 0.488, 1.951, -0.64, -0.744, 1.192, 1.43, -1.23, -0.101,
            0.238, -0.611, -1.424, -0.125, 1.862, 0.899, 1.248, 0.57, -0.118, -1.195, -0.985, -0.585,
            -1.411, 1.003, -1.22, -0.992, -1.835, -1.891, -1.764, 0.012, -1.305, 1.33, -1.438, -0.989,
            0.827, 1.012, 0.132, 0.278, -1.597, 1.765, 1.793, 1.35, 1.34, -1.484, 0.222, 1.294,
            0.343, 0.952, -0.763, 0.087, 1.21, -0.251, -1.017, -1.739, -1.051, -0.773, 0.163, 0.175,
            1.356, -0.553, -1.087, -1.768, -1.845, -1.157, 0.034, 0.726, 1.36, 0.593, 1.839, -1.809,
            1.42, -1.749, 1.638, -0.734, 0.039, -0.631, -0.929, 1.821, -1.748, -0.0, -0.014, -1.848,
            0.629, -0.691, -0.255, -0.086, 0.655, 0.046, 1.519, -1.688, 0.286, -1.872, 1.165, -0.512,
            -1.314, 1.909, 0.99, -0.333, -0.272, 1.656, 0.601, -1.623, -0.754, 1.345, -0.441, -1.203,
        ]),
        'b': array(T.FLOAT, [1, 1, 33], [
            1.976, -1.184, 1.567, -1.546, -1.054, -1.518, 1.795, -1.084, 0.777, -1.909, -0.516, 0.094,
            0.581, -0.095, 1.892, 1.523, -0.906, -0.455, 1.894, 1.715, 0.223, 1.294, 0.966, 1.038,
            -1.299, 0.646, -0.34, -1.581, 1.633, -1.274, 1.319, 1.052, -0.149,
        ]),
        'c': array(T.FLOAT, [1, 1, 33], [
            1.026, -0.361, 0.419, -0.859, -1.125, 0.95, 1.0, -1.077, 1.986, -0.633, 0.539, 1.338,
            1.408, -0.284, -1.74, -0.801, 1.81, -1.737, -0.621, -0.064, -1.243, 1.374, 0.726, -0.338,
            0.295, -0.091, -1.212, -0.158, -0.564, 0.134, -0.437, 0.197, -0.07,
        ]),
        'd': array(T.FLOAT, [1, 1, 1, 33], [
            1.639, -1.452, -0.297, -0.05, 0.355, 1.748, 1.696, 1.145, -0.82, -1.086, 1.138, 0.817,
            1.564, -0.488, 1.72, -1.334, 0.345, 1.845, -0.616, 1.469, -0.436, 0.016, -0.424, -0.126,
            1.03, -1.794, -0.667, 1.879, 1.603, -0.728, 0.977, -0.484, 1.177,
        ]),
        'e': array(T.FLOAT, [1, 1, 1, 33], [
            0.004, -1.146, 0.596, -0.194, -1.461, 1.534, -1.392, 0.854, -0.495, -0.975, 0.675, -1.592,
            -1.174, 0.5, 1.03, -0.4, 1.12, -1.487, -1.991, -0.084, 1.226, -0.038, -1.824, -0.765,
            1.752, 1.843, -0.225, -1.498, 0.81, 0.191, -1.035, 0.276, -1.481,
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
    actual = run(load(LEVEL))['f']
    # By the float64 reference.
    reference = array(T.DOUBLE, [1, 1, 132], [
        0.02662882076776544, -1.128618790521041, 0.5920809340186164, -0.20872423843786697, -1.4535603543483822, 1.5210692836422572, -1.3390370081712228, 0.8112443447155329, -0.4400664417565719, -0.967427561377707, 0.6719887395414108, -1.5271248174816747,
        -1.1168301482567717, 0.48264090494191186, 0.9686674555613061, -0.4088788285570359, 1.1352777782019854, -1.492535414210311, -1.9606659222553287, -0.0835571649075419, 1.1713320880009306, -0.0067359157437748346, -1.7675386590148152, -0.7555454789833468,
        1.7197395138167202, 1.800178000334277, -0.24685385492960057, -1.4683301438324852, 0.7795773027025219, 0.18973792267499268, -1.0217592293376592, 0.2742507986635338, -1.4497580053898818, 0.0040070787780450015, -1.1459945905805418, 0.5959987897961242,
        -0.19400461165267607, -1.4609976384609822, 1.5339959941929233, -1.3919833924486449, 0.8539865978295598, -0.49498282083862905, -0.9749976550775573, 0.6749990699559413, -1.5919797138299683, -1.1739821413179645, 0.4999945698503152, 1.0299807857847387,
        -0.400002783371128, 1.120004783853705, -1.4870017201087207, -1.9909905673569255, -0.08399986034331564, 1.225982850547158, -0.03799021896815124, -1.823982339114903, -0.764997028202777, 1.751989882761089, 1.8429866590665138, -0.22500683021016687,
        -1.4979907446260028, 0.8099904857698385, 0.19099960484835643, -1.0349958247473467, 0.2759994459151988, -1.4809901737105358, 0.005138787246797125, -1.1451253233027339, 0.5958027893924077, -0.19474099730755803, -1.4606255699695914, 1.5333493035972148,
        -1.3893346189145912, 0.8518483111386111, -0.4922354934529393, -0.9746189424588182, 0.6748484707480901, -1.588735187591858, -1.171122971825942, 0.4991264099380657, 1.0269134351318674, -0.4004468294357716, 1.1207688530865256, -1.4872785568121496,
        -1.9894735021508518, -0.08397771341166153, 1.2232488112841589, -0.03642664532028422, -1.8211586047267276, -0.7645241911286331, 1.750376478467498, 1.8408450502706393, -0.22609978153563312, -1.496506899875163, 0.8084689912335365, 0.19093648608406683,
        -1.034333631396835, 0.2759119655211395, -1.4794277074158517, 0.9427241741058583, -0.4249643282663694, 0.4334225303265113, -0.8048136866736318, -1.152378357837938, 0.9975861904837895, 0.8050921501685827, -0.9196559319631439, 1.7838400868426227,
        -0.6608672767666347, 0.5500816951583202, 1.0992542302898654, 1.1976103268030678, -0.22011716705796863, -1.5142915022808674, -0.7683252299227704, 1.7537765286685214, -1.7166291845116803, -0.7326320033014574, -0.06562966702340065, -1.0418179712532443,
        1.2589456559354375, 0.5182178087447749, -0.37279333170393153, 0.4137210318271012, 0.06658854621271232, -1.1315760765352667, -0.26718751845442923, -0.4520420704142771, 0.1386445463588238, -0.4857269664667669, 0.2034371706677007, -0.1849728139476882,
    ])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=0.000528)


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
