"""Writes a store's crashers, or its corpus, as test cases in ONNX's layout."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx
from packaging.version import Version

from ortfuzz.fuzz.campaign.checkpoint import load_feedback
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.sources import source_for
from ortfuzz.fuzz.cause.known import with_inputs
from ortfuzz.fuzz.errors import BadInput, OrtfuzzError
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.files import staged_folder
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.onnx_layout import DATA_SET, SETTINGS, files_of
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.case import Case
from ortfuzz.generators.dtypes import is_float, numpy_dtype
from ortfuzz.generators.recipe import Recipe
from ortfuzz.generators.steps import without_steps
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Value, parts
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.given import GivenOutputs, Tolerance
from ortfuzz.oracles.judgement import magnitude
from ortfuzz.oracles.outcome import ON_HOST, Verdict, Witness
from ortfuzz.oracles.reference.tensor import rounded
from ortfuzz.oracles.symptom import Kind, Symptom
from ortfuzz.oracles.witnesses import expected_value, lacks_reference, why_open

# It is called only where ORT has to run, so that most stores are exported without a build.
ExaminerOnDemand = Callable[[], Examiner]
# For a build that has no release number: a local one, which is newer than any.
_NEWEST = Version("999")


@dataclass
class TestCase:
    """`witnesses` says where each output comes from. `notes` say what the folder lacks."""

    name: str
    case: Case
    id: str | None = None
    witnesses: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def of_crasher(crasher: Crasher, examiner: ExaminerOnDemand) -> TestCase:
    test, symptom = TestCase(crasher.name, with_inputs(crasher.case), crasher.id), crasher.finding.symptom
    host_is_right = symptom.target != ON_HOST or symptom.rests_on == Witness.WITHOUT_STEPS
    _complete(test, _version(crasher), examiner if host_is_right else None)
    if test.case.expected:
        tolerance = _tolerance(symptom, test.case.expected)
        test.case = replace(test.case, expected=GivenOutputs(test.case.expected, tolerance))
    if symptom.target.provider != ON_HOST.provider:
        test.notes.append(f"the bug needs the {symptom.target.provider.upper()} provider")
    return test


def with_right_value(crasher: Crasher) -> Crasher:
    """A store keeps a large one only in `repro.py`, so the reference or the given outputs are asked again."""
    symptom = crasher.finding.symptom
    if symptom.kind is not Kind.MISMATCH or crasher.expected is not None:
        return crasher
    return replace(crasher, expected=expected_value(Evidence(without_steps(crasher.case), _version(crasher)), symptom))


def _version(crasher: Crasher) -> Version:
    release = re.search(r"@(\d+(\.\d+)*)", crasher.record.build)
    return Version(release[1]) if release else _NEWEST


def of_corpus(store: Store, examiner: Examiner, skipped: list[str]) -> Iterator[TestCase]:
    """The recipes that this build can make no case of are named in `skipped`."""
    source = source_for(Plan(examiner.runtime, seed=0), [examiner])
    for recipe in corpus(store):
        name = f"{_safe(recipe.pattern)[:80]}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:10]}"
        try:
            case = source.case(recipe)
        except KeyError:  # a user's own pattern, which is not loaded
            case = None
        if case is None:
            skipped.append(name)
        else:
            _complete(test := TestCase(name, case), Version(examiner.runtime.version), lambda: examiner)
            yield test


def corpus(store: Store) -> list[Recipe]:
    return [Recipe.from_text(text) for texts in load_feedback(store).parents.values() for text in dict.fromkeys(texts)]


def _safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", name)[:120].strip("-") or "case"


def _complete(test: TestCase, version: Version, examiner: ExaminerOnDemand | None) -> None:
    """Give it its right outputs and its notes. With an `examiner`, the host's unoptimized session is a witness."""
    case = test.case
    if settings := case.settings.to_json():
        test.notes.append(
            f"the layout cannot express its {', '.join(settings)}; only ortfuzz reads them, in {SETTINGS}"
        )
    if case.feeds is None:
        test.notes.append("it has no data set, since no inputs could be invented")
        return
    evidence, names = Evidence(without_steps(case), version), [each.name for each in case.model.graph.output]
    right: dict[str, dict[str, Value]] = {Witness.GIVEN: dict(evidence.given), Witness.REFERENCE: _referenced(evidence)}
    unknown = [name for name in names if lacks_reference(evidence, name) and not why_open(evidence, name)]
    if examiner and set(unknown) - evidence.given.keys():
        ran = examiner().observe(evidence, ON_HOST).outputs or {}
        right[Witness.UNOPTIMIZED] = {name: ran[name] for name in unknown if name in ran}
    # Of two witnesses, the later one has the last word.
    order = [each for each in (Witness.UNOPTIMIZED, Witness.GIVEN, Witness.REFERENCE) if each in right]
    test.witnesses = {
        each.name: witness
        for witness in order
        for each in case.model.graph.output
        if each.name in right[witness] and _is_as_declared(right[witness][each.name], each)
    }
    test.case = replace(case, expected={name: right[witness][name] for name, witness in test.witnesses.items()})
    test.notes += [
        f"output {name!r} is left out, since no right value is known ({_why_unknown(evidence, name)})"
        for name in names
        if name not in test.witnesses
    ]


def _referenced(evidence: Evidence) -> dict[str, Value]:
    """The reference's values, without those that are one possibility among many."""
    if (reference := evidence.arbiter) is None:
        return {}
    judgements = {name: (x, reference.judge(name, x)) for name, x in rounded(reference.evaluation.outputs).items()}
    return {
        name: value
        for name, (value, judgement) in judgements.items()
        # A judgement that is clean and has a message vouches for a part of the value alone.
        if judgement.witness and (judgement.verdict is not Verdict.CLEAN or not judgement.message)
    }


def _is_as_declared(value: Value, declared: onnx.ValueInfoProto) -> bool:
    """ORT lets a model declare an output wrongly. `check` refuses an output file that contradicts the model."""
    wanted = TensorType.from_proto(declared.type)
    if not (isinstance(value, np.ndarray) and wanted.dtype):
        return True
    return value.dtype == numpy_dtype(wanted.dtype) and wanted.fits(TensorType.of(value))


def _why_unknown(evidence: Evidence, name: str) -> str:
    return why_open(evidence, name) or str(
        lacks_reference(evidence, name) or "it is arbitrary, or not as the model declares it"
    )


def _tolerance(symptom: Symptom, outputs: Mapping[str, Value]) -> Tolerance | None:
    """The finding's own, where a test runner's would let the wrong result pass."""
    tensors = parts(outputs[symptom.output]) if symptom.kind is Kind.MISMATCH and symptom.output in outputs else []
    wrong = tensors[symptom.part] if symptom.part < len(tensors) else None
    if wrong is None or not is_float(wrong.dtype) or not symptom.tolerance:
        return None
    return Tolerance(0.0, symptom.tolerance) if symptom.tolerance < magnitude(wrong) / 32 else None


def write(test: TestCase, out: Path, files: Mapping[str, bytes] | None = None) -> tuple[Path, bool]:
    """Its folder, and whether that is new. A folder that holds anything else is left alone, for one beside it."""
    files = files or files_of(test.case)
    try:
        folder, number = out / test.name, 1
        while folder.is_symlink() or folder.exists():
            if _holds(folder, files):
                return folder, False
            folder = out / f"{test.name}-{(number := number + 1)}"
        with staged_folder(folder) as staging:
            # Runners take a folder with no data set for a broken test, and `check` takes it for a damaged crasher.
            if "model.onnx" in files:
                (staging / f"{DATA_SET}0").mkdir()
            for file, content in files.items():
                (staging / file).write_bytes(content)
    except OSError as error:
        raise OrtfuzzError(f"cannot write to {out}: {error.strerror or error}") from error
    return folder, True


def _holds(folder: Path, files: Mapping[str, bytes]) -> bool:
    return all((folder / name).is_file() and (folder / name).read_bytes() == data for name, data in files.items())


def check_destination(store: Store, out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise BadInput(f"{out} is a file, so it cannot hold test cases")
    if out.resolve() == store.root.resolve():
        raise BadInput(f"{out} is the store itself. Give --out another folder")
