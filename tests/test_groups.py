"""Which folder a repro gets, as bugs arrive, stores merge, users mark and releases tell. No model is run."""

import itertools
import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import HARMLESS, case_of

from ortfuzz.fuzz.cause.bug import CLEAN, Bug, Record
from ortfuzz.fuzz.cause.finding import Finding, Piece, Role, id_of
from ortfuzz.fuzz.cause.outline import outline
from ortfuzz.fuzz.errors import BadInput, OrtfuzzError
from ortfuzz.fuzz.store import intake
from ortfuzz.fuzz.store import store as store_module
from ortfuzz.fuzz.store.crasher import Crasher, load_crasher
from ortfuzz.fuzz.store.merging import merge_stores
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.case import Settings
from ortfuzz.generators.conditions import Condition
from ortfuzz.oracles.outcome import ON_HOST, Witness
from ortfuzz.oracles.symptom import Kind, Symptom


def bug(part, value="a", *, kernel="Relu", size=1, cause=None, **record):
    """Its id comes of its kernel and `part`, and its cause of those and `value`."""
    size += 3 * "pqrstu".index(part)
    case = case_of(HARMLESS.replace("n,", f"{size},"))
    symptom = Symptom(Kind.MISMATCH, ON_HOST, "it is wrong", witnesses=(Witness.REFERENCE,), output="y")
    condition = Condition("attribute", kernel, part, (value,), tuple({"a", "b"} - {value}), part)
    finding = Finding(symptom, piece=Piece(Role.KERNEL, kernel), conditions=(condition,), outline=outline(case.model))
    expected = np.full((size, 3), 7.25, np.float32)
    return Bug(finding, case, Record("cpu@2", **record), expected, cause=cause)


def name(part, kernel="Relu"):
    return bug(part, kernel=kernel).finding.id


def store_of(folder, *bugs):
    store = Store(folder)
    for each in bugs:
        store.add([each])
    return store


def groups(store):
    """Each by the parts of its conditions, the crasher's first."""
    contents = store.read()
    assert contents.damaged == []
    parts = ([each.finding.conditions[0].part for each in (leader, *leader.variants)] for leader in contents.crashers)
    return sorted(first + "".join(sorted(rest)) for first, *rest in parts)


def mark(store, part, **marks):
    (crasher,) = (each for each in store.read().all if each.finding.conditions[0].part == part)
    store.update(crasher.path, lambda record: vars(record).update(marks))


def files(root):
    return {path: path.read_bytes() for path in root.glob("[!.]*/**/*") if path.is_file()}


@pytest.fixture
def store(tmp_path):
    return store_of(tmp_path / "store", bug("p"), bug("q", cause=name("p")), bug("r", cause=name("p")), bug("s"))


def test_a_variant_is_its_model_inputs_and_record_and_opens_anywhere(store, tmp_path):
    folder = store.root / "Relu" / name("p") / "variants" / name("q")
    assert sorted(os.listdir(folder)) == ["finding.json", "inputs.npz", "model.onnx"]
    assert load_crasher(shutil.copytree(folder, tmp_path / "copy")).finding == bug("q").finding


def test_one_cause_is_stored_once_and_another_value_is_another_cause(tmp_path):
    store = Store(tmp_path)
    news = [store.add([each])[0][1] for each in (bug("p"), bug("p", size=2), bug("p", "b", size=3))]
    assert (news, groups(store)) == ([True, False, True], ["p", "p"])


def test_a_like_graph_joins_nothing_until_conditions_are_sought(tmp_path):
    bugs = [bug("p", size=size) for size in (1, 2, 2)]
    store = store_of(tmp_path, *(replace(each, finding=replace(each.finding, conditions=None)) for each in bugs))
    assert len(store.read().crashers) == len(store.read().all) == 2


def test_what_a_release_has_fixed_is_not_the_cause_of_what_it_shows(tmp_path):
    store = store_of(tmp_path, bug("p", releases={"2": CLEAN}))
    assert store.add([bug("p", size=2)])[0][1]


@pytest.mark.parametrize(
    ("marks", "expected"),
    [
        ({"p": "s"}, ["spqr"]),
        ({"q": "s"}, ["pr", "sq"]),
        ({"s": "q"}, ["pqrs"]),
        ({"p": "q"}, ["pqr", "s"]),
        ({"q": "s", "r": "q"}, ["p", "sqr"]),
        ({"q": "s", "s": "r", "r": "q"}, ["p", "sqr"]),
    ],
    ids=str,
)
def test_a_crasher_follows_its_mark_with_its_variants_and_a_variant_alone(store, marks, expected):
    for part, other in marks.items():
        mark(store, part, same_as=name(other))
    for _ in range(2):
        store.regroup()
        assert groups(store) == expected


def test_a_variant_that_a_release_tells_apart_gets_a_script_with_its_right_result(store):
    mark(store, "r", same_as=name("p"))
    mark(store, "p", releases={"2": CLEAN})
    store.regroup()
    assert groups(store) == ["pr", "q", "s"]
    folder = store.root / "Relu" / name("q")
    assert ["7.25" in (folder / each).read_text() for each in ("repro.py", "README.md")] == [True, True]


def test_a_merge_joins_two_finds_of_one_cause_and_keeps_every_id_mark_and_variant(store, tmp_path):
    other = store_of(
        tmp_path / "other", bug("p", size=2, muted="why"), bug("t", cause=name("p")), bug("u", upstream="https://u")
    )
    target = Store(tmp_path / "merged")
    entries, _ = merge_stores([store, other], target)
    assert (groups(target), {each.state for each in entries}) == (["pqrt", "s", "u"], {"new"})
    records = {each.id: each.record for each in target.read().all}
    assert records.keys() == set(map(name, "pqrstu"))
    assert (records[name("p")].muted, records[name("u")].upstream) == ("why", "https://u")
    before = files(target.root)
    merge_stores([other, store, target], target)
    assert files(target.root) == before


def test_marks_and_variants_follow_an_id_that_has_to_change(store, tmp_path):
    other = store_of(tmp_path / "other", bug("p", "b", size=2), bug("t", cause=name("p")), bug("u"))
    mark(other, "u", same_as=name("p"))
    other.regroup()
    for _ in range(2):
        merge_stores([other], store)
        assert groups(store) == ["pqr", "ptu", "s"]
        assert {each.id: each.record.same_as for each in store.read().all}[name("u")] == id_of(name("p"))


def test_an_id_that_stood_in_for_another_is_kept_too(tmp_path):
    source = store_of(tmp_path / "source", bug("p"), bug("p", "b", size=2))
    target = store_of(tmp_path / "target", bug("p", "b", size=3))
    for _ in range(2):
        merge_stores([source], target)
        values = {each.id: each.finding.conditions[0].failing for each in target.read().all}
        assert values == {name("p"): ("b",), id_of(name("p")): ("b",), id_of(id_of(name("p"))): ("a",)}


def test_a_crasher_joins_the_group_that_has_one_of_its_variants(store, tmp_path):
    other = store_of(tmp_path / "other", bug("t"), bug("s", cause=name("t")))
    entries, _ = merge_stores([other], store)
    assert (groups(store), [each for each in entries if each.alarming]) == (["pqr", "st"], [])


def test_what_a_store_keeps_apart_stays_apart_in_a_merge(tmp_path):
    source = store_of(tmp_path / "source", bug("p"), bug("q", size=2))
    source.revise(source.root / "Relu" / name("q"), bug("p").finding)
    merge_stores([source], target := Store(tmp_path / "target"))
    assert groups(target) == ["p", "p"]


def test_a_merge_compares_no_crashers_of_different_places(tmp_path, monkeypatch):
    source, compared = Store(tmp_path / "source"), []
    source.add([bug("p", kernel=f"Kernel{number}", size=number + 1) for number in range(30)])
    monkeypatch.setattr(intake, "have_one_cause", lambda *pair: compared.append(pair))
    entries, _ = merge_stores([source], Store(tmp_path / "target"))
    assert (len(entries), compared) == (30, [])


class Killed(BaseException):
    pass


def fold(store, _):
    mark(store, "p", same_as=name("s"))
    store.regroup()


def part(store, _):
    mark(store, "p", releases={"2": CLEAN})
    store.regroup()


def merge(store, source):
    entries, _ = merge_stores([source], store)
    assert [each.crasher.id for each in entries if each.alarming] == [name("t", "Abs")]


@pytest.mark.parametrize(
    ("change", "expected"), [(fold, ["spqr"]), (part, ["p", "q", "r", "s"]), (merge, ["pqru", "s", "t"])]
)
def test_a_kill_at_any_rename_loses_nothing_and_the_next_try_ends_the_work(
    store, tmp_path, monkeypatch, change, expected
):
    source = store_of(tmp_path / "source", bug("p", muted="why"), bug("u", cause=name("p")), bug("t", kernel="Abs"))
    for last in itertools.count():
        copy, calls = Store(shutil.copytree(store.root, tmp_path / str(last))), itertools.count()

        def dying(real, calls=calls, last=last):
            def call(*arguments):
                if next(calls) >= last:
                    raise Killed
                return real(*arguments)

            return call

        try:
            with monkeypatch.context() as patch:
                for function in ("rename", "replace"):
                    patch.setattr(os, function, dying(getattr(os, function)))
                change(copy, source)
            break
        except Killed:
            assert set("pqrs") <= set("".join(groups(copy)))
            change(copy, source)
            assert groups(copy) == expected
    assert (last > 3, groups(copy)) == (True, expected)


@pytest.mark.parametrize("file", ["finding.json", "model.onnx", "inputs.npz"])
@pytest.mark.parametrize("part", "pq", ids=["a crasher", "a variant"])
def test_a_damaged_repro_is_mended_in_its_place(store, part, file):
    mark(store, part, muted="why")
    (folder,) = store.root.rglob(name(part))
    before = sorted(os.listdir(folder))
    (folder / file).unlink()
    assert [each.id for each in store.read().damaged] == [name(part)]
    assert store.add([bug("t", kernel="Abs")])[0][1] and store.read().damaged
    ((leader, is_new),) = store.add([bug(part, size=2)])
    assert (leader.id, is_new, groups(store)) == (name("p"), False, ["pqr", "s", "t"])
    assert sorted(os.listdir(folder)) == before
    assert load_crasher(folder).record.muted == (None if file == "finding.json" else "why")


def test_a_crasher_without_both_its_script_and_its_readme_is_damaged(store):
    for each in ("repro.py", "README.md"):
        (store.root / "Relu" / name("s") / each).unlink()
    assert [each.reason for each in store.read().damaged] == ["repro.py is missing"]


CONDITION = bug("p").finding.conditions[0].to_json()


@pytest.mark.parametrize(
    "change",
    [
        {"id": "../x"},
        {"same_as": ["x"]},
        {"old_title": 5},
        {"expected": "!"},
        {"name": 5},
        *({"cause": [CONDITION | each]} for each in ({"kind": "x"}, {"kind": "step"}, {"part": {}}, {"failing": []})),
    ],
    ids=lambda each: next(iter(each)),
)
def test_a_record_that_makes_no_sense_is_damage(store, change):
    path = store.root / "Relu" / name("s") / "finding.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert [each.id for each in store.read().damaged] == [name("s")]


def test_a_store_moves_nothing_outside_itself(store, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/file").touch()
    (store.state / "replacing/..|mine").mkdir(parents=True)
    with pytest.raises(BadInput, match="outside the store"):
        store.read()
    assert (tmp_path / "mine/file").exists()


def test_the_store_of_a_crasher_is_found_by_any_path_and_is_never_guessed(store, tmp_path, monkeypatch):
    variant = store.root / "Relu" / name("p") / "variants" / name("q")
    copied = shutil.copytree(store.root / "Relu" / name("s"), tmp_path / "downloads" / name("s"))
    monkeypatch.chdir(variant)
    paths = [variant, *map(type(variant), (".", "../..", f"../../../{name('s')}"))]
    assert [(Store.holding(each).root, store.holds(load_crasher(each))) for each in paths] == [(store.root, True)] * 4
    shutil.rmtree(store.state)
    assert (Store.holding(variant).root, Store.holding(copied).root) == (store.root, copied.parent)
    assert (store.holds(load_crasher(copied)), Store(tmp_path).holds(load_crasher(variant))) == (False, False)


def test_a_store_that_was_installed_with_ortfuzz_is_never_written(store, tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "_PACKAGE", tmp_path)
    shutil.rmtree(store.state)
    assert len(store.regroup()) == 2
    with pytest.raises(OrtfuzzError, match="a part of ortfuzz"):
        mark(store, "p", muted="why")
    assert not store.state.exists()


def test_an_option_that_is_not_stored_is_in_no_condition_either(tmp_path):
    key, plain = "session.model_external_initializers_file_folder_path", bug("p")
    condition = Condition("setting", "", key, ("/home/acme",), (None,), key)
    found = replace(
        plain,
        finding=replace(plain.finding, conditions=(condition,)),
        case=replace(plain.case, settings=Settings({key: "/home/acme"})),
        record=replace(plain.record, neighbour={"lacks": condition.words(), "graph": ""}),
    )
    assert key in Crasher.of(found).finding.title
    assert [path for path, content in files(store_of(tmp_path, found).root).items() if b"acme" in content] == []
