"""Gets the values inside a session without changing it.

To make a tensor an output can stop a fusion. So ORT first saves the graph that it has optimized, and it is that graph
which is run again with every value exposed.
"""

import tempfile
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx

from ortfuzz.fuzz.examine.dry_results import drop_copies
from ortfuzz.fuzz.examine.examiner import Examiner, severity_for
from ortfuzz.fuzz.harness.harness import ERRORS, SAVED_MODEL
from ortfuzz.fuzz.regions import layouts
from ortfuzz.fuzz.regions.errors import agree
from ortfuzz.fuzz.regions.graph import Graph, Region
from ortfuzz.fuzz.regions.reference import case_for_reference
from ortfuzz.fuzz.regions.rewrites import unchanged_values
from ortfuzz.generators.case import Case, InvalidGraph, Settings
from ortfuzz.generators.operators import is_random
from ortfuzz.generators.protos import all_nodes
from ortfuzz.generators.value import Feeds, Value, tensors_of
from ortfuzz.oracles import intended
from ortfuzz.oracles.outcome import Outcome, Status, Target
from ortfuzz.oracles.reference.interpreter import Interpreter
from ortfuzz.oracles.reference.kernel import Unevaluable
from ortfuzz.oracles.reference.tensor import rounded

# Where the CPU has no float16 kernel, ORT computes a value in single precision under this name.
_WIDENED = "InsertedPrecisionFreeCast_"
_TURNING, _LAYOUT_PASS = ("layout", "all"), "NhwcTransformer"


@dataclass(frozen=True)
class Trace:
    """`values` has the feeds, and each of the model's values that the session still has. It is None if it has none.

    `unchanged` has those whose node the optimizers left alone. Where kernels do not run, `unevaluated` says why the
    reference had no result for some operators.
    """

    outcome: Outcome
    values: Feeds | None = None
    unchanged: Set[str] = frozenset()
    unevaluated: tuple[tuple[str, str], ...] = ()
    lineages: Mapping[str, int] = field(default_factory=dict)


class Tracer:
    """Values and saved graphs lie in `folder`, and are mapped from there."""

    def __init__(self, examiner: Examiner, graph: Graph, folder: Path) -> None:
        self._examiner, self._graph, self._folder = examiner, graph, folder

    def run(self, target: Target) -> Outcome:
        """A session as a user has it."""
        return self._session(self._graph.case, target, severity_for(target))[0]

    def trace(self, target: Target, baseline: Trace | None = None, config: Mapping[str, str] | None = None) -> Trace:
        """Where kernels do not run, it takes the host's unoptimized `baseline`. `config` adds to the case's own."""
        case = self._graph.case
        case = replace(case, settings=case.settings.overridden(Settings(config))) if config else case
        outcome, folder = self._session(case, target, severity_for(target), save=True)
        if outcome.status is not Status.OK:
            return Trace(outcome)
        saved = replace(case, model=onnx.load_model(folder / SAVED_MODEL, load_external_data=False))
        saved = replace(saved, path=folder / SAVED_MODEL, expected=None)
        drop_copies(saved.model)
        rewritten = Graph(saved)
        kept = unchanged_values(self._graph, rewritten) if target.optimized else set()
        if outcome.outputs is not None:
            is_turned = target.level in _TURNING and _LAYOUT_PASS in outcome.fired
            plain = self.trace(target._replace(level="extended"), config=config) if is_turned else None
            own = layouts.lineages(saved.model.graph)
            return Trace(outcome, self._exposed(saved, outcome, plain), kept, lineages=own)
        if baseline is None or baseline.values is None:
            return Trace(outcome)
        return self._evaluated(rewritten, Trace(outcome, baseline.values, kept))

    def _session(self, case: Case, target: Target, severity: int, *, save: bool = False) -> tuple[Outcome, Path]:
        into, run = Path(tempfile.mkdtemp(dir=self._folder)), self._examiner.runs_kernels(target)
        return self._examiner.harness.session(case, target, run=run, save=save, severity=severity, into=into), into

    def _exposed(self, saved: Case, real: Outcome, unturned: Trace | None) -> Feeds | None:
        """None unless the saved graph gives what the real session gave. Only then are its values those of that one."""
        graph, outputs, ours = saved.model.graph, real.outputs or {}, self._graph.producers
        written = (name for node in graph.node for name in node.output if name not in outputs)
        hidden = [name for name in written if name.removeprefix(_WIDENED) in ours]
        plain = tensors_of(unturned.values) if unturned else {}
        twins = layouts.twins(graph, {k: v for k, v in unturned.lineages.items() if k in plain}) if unturned else {}
        hidden += [name for name in twins if name not in hidden and name not in outputs]
        if not hidden:
            return {**(saved.feeds or {}), **outputs}
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in hidden)
        assert saved.path
        saved.path.write_bytes(saved.model.SerializeToString())
        values = self._session(saved, real.target.baseline, ERRORS)[0].outputs
        random = any(map(is_random, all_nodes(saved.model)))
        if values is None or not (random or all(agree(values.get(name), each) for name, each in outputs.items())):
            return None
        turned = ((twins[name], array) for name, array in tensors_of(values).items() if name in twins)
        found = {
            name: each for name, array in turned if (each := layouts.laid_out_like(array, plain[name])) is not None
        }
        return {
            **(saved.feeds or {}),
            **dict(_narrowed(values)),
            **{k: v for k, v in values.items() if k not in twins},
            **found,
        }

    def _evaluated(self, saved: Graph, before: Trace) -> Trace:
        """The reference stands in for the nodes that optimizing has changed. The others give what they gave before."""
        values, baseline, gaps = dict(saved.case.feeds or {}), before.values or {}, dict[str, str]()
        for region in saved.regions(saved.producers):
            results = {name: baseline[name] for name in region.outputs if name in baseline}
            as_before = all(name in values and values[name] is baseline.get(name) for name in region.inputs)
            if not (as_before and before.unchanged >= results.keys() >= set(region.outputs)):
                try:
                    fresh = self._by_reference(saved, region, values)
                    results = {n: results[n] if n in results and agree(v, results[n]) else v for n, v in fresh.items()}
                except (Unevaluable, InvalidGraph) as error:
                    gaps.setdefault(saved.nodes[region.nodes[-1]].op_type, str(error))
            values |= results
        outputs = {name: values[name] for name in saved.outputs if name in values}
        outcome = replace(before.outcome, outputs=outputs, evaluated_by="the reference")
        return Trace(outcome, values, before.unchanged, tuple(gaps.items()))

    def _by_reference(self, saved: Graph, region: Region, values: Feeds) -> Feeds:
        if not values.keys() >= set(region.inputs):
            raise Unevaluable("an input has no value")
        extra = intended.window_extra(self._examiner.runtime.capabilities.version)
        evaluation = Interpreter(case_for_reference(saved, region, values), extra).evaluate()
        if failed := next((each for each in evaluation.outputs.values() if isinstance(each, Unevaluable)), None):
            raise failed
        return rounded(evaluation.outputs)


def _narrowed(values: Feeds) -> Iterator[tuple[str, Value]]:
    for name, array in tensors_of(values).items():
        if name.startswith(_WIDENED) and np.abs(array).max(initial=0) <= np.finfo(np.float16).max:
            yield name.removeprefix(_WIDENED), array.astype(np.float16)
