"""Shows one ONNX Runtime bug, with onnx, numpy and onnxruntime alone.

It exits with 0 if the bug does not show, with 125 if it cannot test, and otherwise fails or dies.

With --disable, the blamed optimizer is switched off.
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

TITLE = 'ConstantFolding makes the model fail to run when a node is inside If'
PROVIDER = 'CPUExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
# What a release says when it is too old for this test.
TOO_OLD = [
    'has no attribute',
    'incompatible function arguments',
    'valid numpy type',
]
DISABLED = ['ConstantFolding'] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('If', ['a'], ['n'], else_branch=helper.make_graph(
                [
                    node('If', ['i'], ['o'], else_branch=helper.make_graph(
                        [
                            node('Identity', ['b'], ['aa']),
                        ],
                        'g',
                        inputs=[],
                        outputs=[
                            value('aa', T.FLOAT, [None, None, None, None]),
                        ],
                    ), then_branch=helper.make_graph(
                        [
                            node('Where', ['c', 'd', 'e'], ['ab']),
                        ],
                        'g',
                        inputs=[],
                        outputs=[
                            value('ab', T.FLOAT, [None, None, None, None]),
                        ],
                    )),
                    node('Shape', ['d'], ['p']),
                    node('Gather', ['p', 'j'], ['q']),
                    node('Shape', ['o'], ['r']),
                    node('Gather', ['r', 'k'], ['s']),
                    node('Shape', ['o'], ['t']),
                    node('Gather', ['t', 'l'], ['u']),
                    node('Shape', ['f'], ['v']),
                    node('Gather', ['v', 'm'], ['w']),
                    node('Concat', ['q', 's', 'u', 'w'], ['x'], axis=0),
                    node('MaxUnpool', ['o', 'g', 'x'], ['y'], kernel_shape=[2, 2]),
                    node('Identity', ['h'], ['z']),
                ],
                'g',
                inputs=[],
                outputs=[
                    value('z', T.FLOAT, [None, None]),
                ],
            ), then_branch=helper.make_graph(
                [
                    node('Identity', ['d'], ['ac']),
                ],
                'g',
                inputs=[],
                outputs=[
                    value('ac', T.FLOAT, [None, None]),
                ],
            )),
        ],
        'g',
        inputs=[
            value('a', T.BOOL, []),
            value('b', T.FLOAT, [2, 4, 2, 1]),
            value('c', T.BOOL, [2, 4, 1, 1]),
            value('d', T.FLOAT, [2, 1]),
            value('e', T.FLOAT, [1, 1]),
            value('f', T.FLOAT, [1, 5]),
            value('g', T.INT64, [2, 4, 2, 1]),
            value('h', T.FLOAT, [1, 1]),
        ],
        outputs=[
            value('n', T.FLOAT, [None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.BOOL, [], [True]), 'i'),
            numpy_helper.from_array(array(T.INT64, [1], [0]), 'j'),
            numpy_helper.from_array(array(T.INT64, [1], [1]), 'k'),
            numpy_helper.from_array(array(T.INT64, [1], [1]), 'l'),
            numpy_helper.from_array(array(T.INT64, [1], [1]), 'm'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.BOOL, [], [False]),
        'e': array(T.FLOAT, [1, 1], [0.497]),
        'c': array(T.BOOL, [2, 4, 1, 1], [True, True, False, False, True, False, False, True]),
        'b': array(T.FLOAT, [2, 4, 2, 1], [
            -0.02, 1.794, 0.421, 1.243, -0.558, -0.928, 0.433, 0.932, 0.822, 0.989, -0.52, -0.023,
            1.927, 0.014, -0.214, -1.342,
        ]),
        'f': array(T.FLOAT, [1, 5], [0.0, 0.0, 0.0, 0.0, 0.0]),
        'g': array(T.INT64, [2, 4, 2, 1], [
            64, 3, 53, 14, 131, 147, 66, 26, 153, 154, 152, 68,
            60, 108, 43, 144,
        ]),
        'h': array(T.FLOAT, [1, 1], [-1.979]),
        'd': array(T.FLOAT, [2, 1], [1.371, 0.071]),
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
    run(load(LEVEL))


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
