"""Large models, judged region by region; `compare`; and `bisect --changed`."""

import math
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import HARMLESS, HOSTILE, NEW, NEW_CPU, OLD_CPU, case_of, model_of, ortfuzz, saved

from ortfuzz.fuzz.bisect.search import next_for_changes
from ortfuzz.fuzz.investigate.by_regions import by_regions
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.regions.errors import relative_error
from ortfuzz.fuzz.regions.graph import Graph
from ortfuzz.fuzz.regions.randomness import with_fed_randomness
from ortfuzz.oracles.outcome import ON_HOST

# Wrong up to 1.31, and only while the Pad's output stays hidden.
PLANTED = "a = Abs(v60)  n = Neg(a)  t = Pad(n, p)  m = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(t)"


def deep(middle="m = Identity(v60)", shape="1,1,2,2"):
    """A chain of 240 nodes that doubles any error at each step, with `middle` halfway."""

    def steps(numbers, first):
        return " ".join(f"w{n} = Mul({first if n == numbers[0] else f'v{n - 1}'}, k) v{n} = Sin(w{n})" for n in numbers)

    model = model_of(
        f"""g (float[{shape}] x) => (float[{shape}] v120) <float k = {{3.1}}, int64[8] p = {{0,0,1,1,0,0,1,1}}> {{
        {steps(range(1, 61), "x")} {middle} {steps(range(61, 121), "m")} }}"""
    )
    for node in model.graph.node:
        node.name = f"/acme/{node.output[0]}"
    return model


@pytest.mark.parametrize("build", [NEW_CPU, NEW])
def test_a_chaotic_model_is_judged_in_its_parts(tmp_path, build):
    run = ortfuzz("check", saved(tmp_path / "m.onnx", deep(PLANTED)), "--ort", build)
    assert (run.status, list(run.data["witnesses"].values())) == (0, [["v120"]])
    assert "region by region" in run.data["verdict"]


def test_a_wrong_region_is_named_in_the_users_words_and_saved_without_them(tmp_path):
    model = deep(PLANTED)
    (pool := next(node for node in model.graph.node if node.op_type == "MaxPool")).name += HOSTILE
    run = ortfuzz("triage", saved(tmp_path / "m.onnx", model), "--ort", OLD_CPU, "--out", tmp_path / "store")
    (finding,) = run.findings
    place = finding["place"]
    assert (place["node"], place["nodes"][0], finding["optimizers"]) == (pool.name, "/acme/t", ["Pad_Fusion"])
    assert place["error_before"] < 1e-5 < 0.1 < place["error_after"]
    assert run.data["workaround"]["verified"]
    assert not any(b"acme" in file.read_bytes() for file in (tmp_path / "store").glob("[!.]*/*/*.*"))
    assert "Pad, MaxPool" in "".join(ElementTree.parse(finding["plot"]).getroot().itertext())


def test_weights_on_disk_are_run_and_judged(tmp_path):
    model = model_of("g (int64[2] row) => (float[2,8192] y) <float[1] table = {0}> { y = Gather(table, row) }")
    table = onnx.TensorProto(name="table", data_type=1, dims=[8200, 8192], data_location=1)
    table.external_data.add(key="location", value="table.bin")
    model.graph.initializer[0].CopyFrom(table)
    with (tmp_path / "table.bin").open("wb") as file:
        file.write(np.arange(16384, dtype=np.float32).tobytes())
        file.truncate(4 * 8200 * 8192)
    assert ortfuzz("check", saved(tmp_path / "m.onnx", model), "--ort", NEW_CPU).status == 0


@pytest.mark.parametrize(("loud", "faint"), [("a", "b"), ("b", "a")])
def test_lossy_nodes_are_ranked_by_their_effect_on_the_output_and_not_by_their_own_error(examiner, loud, faint):
    """Both round their activations to int8, and one of the results is then scaled down."""
    product = "com.microsoft.MatMulNBits<K = 32, N = 2, bits = 4, block_size = 32, accuracy_level = 4>"
    weights = ", ".join(str(37 * n % 256) for n in range(32))
    case = case_of(f"""g (float[4,32] p, float[4,32] q) => (float[4,2] y)
        <uint8[2,1,16] w = {{{weights}}}, float[2] s = {{0.5, 0.25}}, float k = {{0.001}}> {{
        a = {product}(p, w, s)  b = {product}(q, w, s)  t = Mul({faint}, k)  y = Add({loud}, t) }}""")
    first, second = by_regions(Investigator([examiner(NEW_CPU)]), case).assessment.lost
    assert (first.node, second.node) == (loud, faint)
    assert first.effect == pytest.approx(first.error, rel=0.05)
    assert 0 < second.effect < second.error / 100


def test_a_bug_behind_a_random_node_is_found(tmp_path):
    model = saved(tmp_path / "m.onnx", deep(f"r = RandomNormalLike(v60) {PLANTED.replace('v60', 'r')}"))
    old, new = (ortfuzz("check", model, "--ort", build) for build in (OLD_CPU, NEW_CPU))
    assert ([each["optimizers"] for each in old.findings], new.status) == ([["Pad_Fusion"]], 0)
    assert "RandomNormalLike" in new.data["untested"]


def test_fed_random_values_keep_their_distribution_and_repeat(examiner):
    case = with_fed_randomness(
        case_of("""g (double[40,50] x) => (double[40,50] normal, float[2000] uniform) {
        normal = RandomNormalLike<mean = 5.0, scale = 2.0>(x)  uniform = RandomUniform<shape = [2000], low = 3.0, high = 4.0>() }""")
    )
    first, second = (examiner(build).harness.session(case, ON_HOST).outputs for build in (OLD_CPU, NEW_CPU))
    assert all(np.array_equal(first[name], second[name]) for name in first)
    assert (first["normal"].mean(), first["normal"].std()) == pytest.approx((5, 2), abs=0.2)
    assert 3 <= first["uniform"].min() < 3.1 < 3.9 < first["uniform"].max() <= 4


def test_compare_names_the_divergence_and_the_side_that_is_right(tmp_path):
    model = saved(tmp_path / "m.onnx", deep(PLANTED))
    run = ortfuzz("compare", model, "--ort", NEW_CPU, "--baseline", OLD_CPU, "--out", tmp_path / "store")
    place = run.data["first_divergence"]
    assert (run.status, run.data["right"], place["node"], place["operator"]) == (1, "new", "/acme/m", "MaxPool")
    assert ortfuzz("check", run.findings[0]["path"], "--ort", OLD_CPU).status == 1
    assert (tmp_path / "store/divergence.svg").is_file()


def test_compare_tells_amplified_rounding_from_a_bug(tmp_path):
    """These releases round a norm differently, and the chain blows the last bit up."""
    model = saved(tmp_path / "m.onnx", deep("s = ReduceMax<axes = [0]>(x)  m = LayerNormalization(v60, s)", "64,64"))
    run = ortfuzz("compare", model, "--ort", NEW_CPU, "--baseline", OLD_CPU)
    assert (run.status, run.data["right"], run.findings) == (1, "both", [])
    assert run.data["first_difference"]["node"] == "/acme/m"


def test_compare_passes_builds_that_agree_and_refuses_one_side_alone(tmp_path):
    model = saved(tmp_path / "m.onnx", HARMLESS)
    runs = [ortfuzz("compare", model, "--ort", NEW_CPU, *more) for more in (["--baseline", OLD_CPU], [])]
    assert [run.status for run in runs] == [0, 2]
    assert runs[0].data["first_divergence"] is None


def test_bisect_finds_the_release_that_changed_the_outputs(tmp_path):
    text = f"g (float[1,1,2,2] v60) => (float[1,1,2,2] m) <int64[8] p = {{0,0,1,1,0,0,1,1}}> {{ {PLANTED} }}"
    run = ortfuzz("bisect", saved(tmp_path / "m.onnx", text), "--changed", "--ort", OLD_CPU, "--ort", NEW_CPU)
    (change,) = run.data["changes"]
    assert (run.status, change["before"], change["after"], change["right"]) == (1, OLD_CPU, NEW_CPU, "new")


@given(st.lists(st.integers(0, 4) | st.none(), min_size=1, max_size=40))
def test_the_search_for_changes_ends_with_each_one_between_neighbours(results):
    """None stands for a build that fails."""
    ran, failed, changed = [], [], []
    while positions := next_for_changes(len(results), ran, failed, changed):
        assert not {*positions} & {*ran, *failed}
        ran = sorted([*ran, *(at for at in positions if results[at] is not None)])
        failed += [at for at in positions if results[at] is None]
        changed = [(old, new) for old, new in pairwise(ran) if results[old] != results[new]]
    assert all(at in failed for old, new in changed for at in range(old + 1, new))
    assert changed or None in (results[0], results[-1]) or results[0] == results[-1]


@given(st.sets(st.integers(1, 119)))
def test_regions_share_out_a_chain_whichever_values_are_shown(numbers):
    graph = Graph(case_of(onnx.printer.to_text(deep().graph)))
    regions = list(graph.regions({"v120", *(f"v{n}" for n in numbers)}))
    assert [at for region in regions for at in region.nodes] == list(range(len(graph.nodes)))
    assert [region.inputs for region in regions] == [("x",), *(region.outputs for region in regions[:-1])]


@given(arrays(np.float32, st.integers(1, 9)), st.integers(0, 8))
def test_an_error_is_zero_between_copies_and_infinite_where_only_one_is_finite(values, at):
    other = values.copy()
    assert relative_error(other, values) == 0
    other[at % other.size] = np.nan if np.isfinite(other[at % other.size]) else 0
    assert relative_error(other, values) == math.inf
