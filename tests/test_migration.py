"""What each released format stored opens whole, and stays so through replay, merge and mark."""

import json
import shutil
from pathlib import Path

import pytest
from support import OLD_CPU, ROOT, ortfuzz, run_repro, runtime_for

from ortfuzz.fuzz.campaign import checkpoint, exporting
from ortfuzz.fuzz.store.coverage import load_coverage
from ortfuzz.fuzz.store.crasher import load_crasher
from ortfuzz.fuzz.store.merging import merge_stores
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.recipe import Recipe

STORES = ROOT / "tests/stores"
KEPT = ("upstream", "muted", "releases", "ranges", "found")


@pytest.fixture(params=sorted(each.name for each in STORES.iterdir()))
def store(request, tmp_path):
    return Store(shutil.copytree(STORES / request.param, tmp_path / "store"))


def on_disk(root):
    """Read without ortfuzz."""
    records = {path.parent: json.loads(path.read_text()) for path in root.rglob("finding.json")}
    return {
        data["id"]: ((folder / "model.onnx").read_bytes(), *(data[key] for key in KEPT))
        for folder, data in records.items()
    }


def as_read(store):
    contents = store.read()
    assert contents.damaged == []
    return {each.id: (each.case.serialized, *(getattr(each.record, key) for key in KEPT)) for each in contents.all}


def grouping(store):
    return {each.id: (each.cause, each.record.same_as, each.name) for each in store.read().all}


def files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_reading_and_merging_keep_everything_and_leave_the_source_alone(store, tmp_path):
    before, target = files(store.root), Store(tmp_path / "merged")
    assert as_read(store) == on_disk(store.root) != {}
    assert checkpoint.load_feedback(store).parents
    for _ in range(2):
        merge_stores([store], target)
        assert (as_read(target), grouping(target)) == (on_disk(store.root), grouping(store))
    assert files(store.root) == before


def test_both_corpora_and_the_reach_of_an_older_store_survive_a_run(tmp_path):
    store = Store(shutil.copytree(STORES / "format-1-variants", tmp_path / "store"))
    first, second = (json.loads((store.state / name).read_text()) for name in ("corpus.json", "coverage.json"))
    by_blocks = {Recipe.from_text(text) for _, text, *_ in (*second["cases"], *second["waiting"])}
    recipes, reached = {*map(Recipe.from_json, first["recipes"]), *by_blocks}, load_coverage(store).count
    assert (len(by_blocks), set(exporting.corpus(store))) == (9, recipes)
    ortfuzz("run", "--ort", OLD_CPU, "--operator", "Abs", "--cases", 16, "--no-coverage", "--out", store.root)
    assert not (store.state / "coverage.json").exists()
    assert recipes < set(exporting.corpus(store))
    assert load_coverage(store).count == reached > 0


def test_replay_gives_conditions_and_a_mark_folds_and_nothing_is_lost(store, tmp_path):
    original = Store(shutil.copytree(store.root, tmp_path / "original"))
    before, groups, history = on_disk(store.root), grouping(store), store.history()
    folders = [each.path for each in store.read().crashers]
    run = ortfuzz("replay", "store", "--ort", OLD_CPU, "--jobs", 1, cwd=tmp_path)
    assert {each["id"] for each in run.findings if each["state"] != "known"} == history.unreported
    assert (as_read(store), grouping(store), [each.path for each in store.read().crashers]) == (before, groups, folders)
    assert [each.id for each in store.read().all if each.finding.conditions is None or each.finding.old_title] == []
    assert (store.history().runs, history.crashers.keys() - store.history().crashers.keys()) == (history.runs, set())

    findings = [each.finding for each in store.read().all]
    merge_stores([original], store)
    assert [each.finding for each in store.read().all] == findings

    first, *_, last = store.read().crashers
    assert ortfuzz("mark", first.path, "--same-as", last.path, as_json=False).status == 0
    after = grouping(store)
    assert (as_read(store), {after[each.id][0] for each in (first, *first.variants)}) == (before, {last.id})
    assert [name for name in groups if groups[name][2] != after[name][2]] == []


def test_an_older_crasher_keeps_its_title_its_state_and_the_name_of_its_test_case():
    store = Store(STORES / "format-1")
    for each in store.read().crashers:
        assert (each.name, store.history().latest(each.id)) == (each.path.name, "new")
        assert each.finding.title == json.loads((each.path / "finding.json").read_text())["title"]


def test_a_variant_that_was_stored_with_a_script_keeps_it(tmp_path):
    merge_stores([Store(STORES / "format-1-variants")], Store(tmp_path))
    (variant,) = tmp_path.glob("*/d0521bf6/variants/6fe2fd3c")
    assert run_repro(runtime_for(OLD_CPU), variant).returncode == 1


def resumed(name, tmp_path, cases):
    store = shutil.copytree(STORES / name, tmp_path / "store")
    options = ("--ort", OLD_CPU, "--out", store, "--generator", "arithmetic", "--cases", cases, "--jobs", 1)
    return Store(store), ortfuzz("run", *options, "--no-catalogue", "--resume")


def test_the_first_releases_killed_campaign_resumes_and_its_marks_stand(tmp_path):
    before = {each.name.rpartition("-")[2] for each in (STORES / "format-1-unfinished").glob("[!.]*")}
    store, run = resumed("format-1-unfinished", tmp_path, 192)
    found = {each["id"]: each for each in run.findings}
    assert "resuming after 176 cases" in run.text
    assert (run.data["seed"], run.data["cases"], run.status) == (3, 192, 1)
    assert {name: found[name]["state"] for name in before} == {**dict.fromkeys(before, "known"), "16d0b576": "new"}
    assert (found["a01bbca6"]["muted"], found["a01bbca6"]["upstream"]) == (
        "accepted for this release",
        "https://example.invalid/issues/1",
    )
    # The campaign had found this one, and not yet saved it.
    assert ["FuseReluClip"] in [each["optimizers"] for each in run.findings if each["state"] == "new"]
    assert len(store.history().runs) == 2
    assert grouping(store)["ad2c39db"][:2] == ("d0521bf6", "d0521bf6")
    assert load_crasher(Path(found["d0521bf6"]["path"])).record.ranges[0]["fixed_in"] == "1.32.0"


def test_the_second_releases_killed_campaign_resumes(tmp_path):
    store, run = resumed("format-1-variants", tmp_path, 112)
    states = {each["id"]: each["state"] for each in run.findings}
    assert ("resuming after" in run.text, run.data["seed"], run.data["cases"]) == (True, 3, 112)
    assert (states["d0521bf6"], states["71edffb3"], len(store.history().runs)) == ("known", "known", 2)


def test_a_store_that_is_read_to_be_edited_has_its_crashers_where_they_stay(store):
    for each in store.read_to_edit().all:
        assert store.holds(each)
        assert store.revise(each.path, each.finding).id == each.id


def test_stores_of_different_formats_merge_and_their_runs_add_up(tmp_path):
    sources = [Store(shutil.copytree(STORES / "format-2", tmp_path / "newer")), Store(STORES / "format-1")]
    with sources[0].changing_history() as history:
        history.runs[-1]["refed_cases"] = 5
    merge_stores(sources, target := Store(tmp_path / "merged"))
    (run,) = target.history().runs
    assert (run["cases"], run["refed_cases"]) == (sum(each.history().runs[-1]["cases"] for each in sources), 5)
