"""A user's model over several runs with state, and the rewrites that avoid a kernel's bug."""

import numpy as np
import onnx
from support import NEW_CPU, ortfuzz, saved

from ortfuzz.fuzz.regions.reference import _is_off_at_ties

# Optimized, 1/w is 0 in integers where y/w is not. With an empty past, there is nothing to be wrong.
DECODER = """g (int32[1,n] tokens, int32[1,p] past_key) => (int32[1,m] y, int32[1,q] present_key)
    <int32 one = {1}, int32 two = {2}, int32 nine = {9}> {
    present_key = Concat<axis = 1>(past_key, tokens)
    a = Abs(past_key)  w = Add(a, two)  v = Add(a, nine)  r = Div(one, w)  y = Mul(r, v) }"""
DILATED = """g (float[1,1,5] x) => (float[1,1,n] y) {
    y = LpPool<kernel_shape = [2], dilations = [2], auto_pad = "SAME_UPPER">(x) }"""


def check(tmp_path, *options):
    np.savez(tmp_path / "in.npz", tokens=np.int32([[1, 2]]), past_key=np.zeros((1, 0), np.int32))
    model = saved(tmp_path / "m.onnx", DECODER)
    return ortfuzz("check", model, "--inputs", tmp_path / "in.npz", "--ort", NEW_CPU, *options)


def test_a_bug_that_needs_a_past_is_found_from_the_second_run_and_placed(tmp_path):
    result = check(tmp_path)
    (found,) = result.findings
    assert (found["optimizers"], found["place"]["output"]) == (["DivMulFusion"], "y")
    assert result.data["data_sets"]["run 2"]["fault"] == "ort"


def test_the_user_can_correct_the_pairing_or_ask_for_one_run(tmp_path):
    assert [check(tmp_path, *each).status for each in (("--runs", 1), ("--state", "present_key="))] == [0, 0]
    wrong = check(tmp_path, "--state", "present_key=nothing")
    assert wrong.status == 2 and "nothing" in wrong.text


def test_a_kernels_bug_is_avoided_by_a_verified_rewrite(tmp_path):
    np.savez(tmp_path / "in.npz", x=np.float32([[[1, 2, 3, 4, 5]]]))
    arguments = saved(tmp_path / "m.onnx", DILATED, opset=18), "--inputs", tmp_path / "in.npz", "--ort", NEW_CPU
    rewrite = ortfuzz("triage", *arguments, "--out", tmp_path / "out", "--jobs", 1).data["rewrite"]
    assert "auto_pad" not in {each.name for each in onnx.load(rewrite["path"]).graph.node[0].attribute}
    assert ortfuzz("check", rewrite["path"], *arguments[1:]).status == 0


def test_a_few_ties_of_a_quantized_region_pass_and_a_planted_fault_does_not():
    exact = np.random.default_rng(0).uniform(0, 200, 100_000)
    right, at = np.round(exact), np.arange(exact.size)
    faults = [np.floor(exact), right + (at % 50 == 0), right + 2 * (at == 0), np.round(exact * 1.001)]
    assert _is_off_at_ties(1.0 * (at < 20), right)
    assert not any(_is_off_at_ties(each - right, right) for each in faults)
