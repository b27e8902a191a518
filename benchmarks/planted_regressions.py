"""Plants a plain wrong result in kernels and optimizers that have crashers, and sees if a run from the catalogue fails.

python benchmarks/planted_regressions.py [--cases N] [--seed N] [--store DIR] [NAME...]

A copy of the release gets a wrapper around InferenceSession.run. For a kernel it spoils the outputs of any model
that has the operator. For an optimizer it does so where the optimizer changes the saved graph.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from common import ortfuzz

from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.store.reading import read_folder

KERNELS = (
    "Gather Resize MaxPool LRN Cast ReduceSum Pad ConvTranspose Einsum MeanVarianceNormalization Attention DFT Pow"
)
OPTIMIZERS = """DivMulFusion LayerNormFusionL1 SkipLayerNormFusion QDQSelectorActionTransformer TransposeOptimizer
    GatherToSliceFusion QuickGeluFusion"""
WRAPPER = """

def _plant(name, is_kernel):
    import os, tempfile
    import numpy

    make, run = InferenceSession.__init__, InferenceSession.run

    def saved(model, level, disabled):
        options = SessionOptions()
        options.graph_optimization_level, options.log_severity_level, options.intra_op_num_threads = level, 4, 1
        with tempfile.TemporaryDirectory() as folder:
            options.optimized_model_filepath = os.path.join(folder, "m.onnx")
            make(InferenceSession.__new__(InferenceSession), model, options, disabled_optimizers=disabled)
            with open(options.optimized_model_filepath, "rb") as file:
                return sorted(file.read())

    def planted_make(self, model, options=None, *more, **named):
        make(self, model, options, *more, **named)
        disabled, level = list(named.get("disabled_optimizers") or ()), options and options.graph_optimization_level
        self.spoilt = False
        if isinstance(model, bytes) and is_kernel:
            self.spoilt = bytes([0x22, len(name)]) + name.encode() in model
        elif isinstance(model, bytes) and options and int(level) and name not in disabled:
            try:
                # One optimizer has a twin, which does its work when it is disabled.
                without = [*disabled, name, name + "_CPUExecutionProvider"]
                self.spoilt = saved(model, level, disabled) != saved(model, level, without)
            except Exception:
                pass

    def planted_run(self, *more, **named):
        outputs = run(self, *more, **named)
        for each in outputs[:1] if self.spoilt else ():
            if isinstance(each, numpy.ndarray) and each.size and each.dtype.kind in "fiu":
                each.flat[0] = each.flat[0] // 2 + 37
        return outputs

    InferenceSession.__init__, InferenceSession.run = planted_make, planted_run


_plant({name!r}, {is_kernel})
"""


def planted(folder, name):
    build = resolve_build("cpu@1.32.0")
    package = shutil.copytree(build.package, folder / "onnxruntime")
    with (package / "__init__.py").open("a") as file:
        file.write(WRAPPER.replace("{name!r}", repr(name)).replace("{is_kernel}", str(name not in OPTIMIZERS.split())))
    return folder


def its_crashers(catalogue, name, folder):
    """Rechecking the others would take most of the time, and they could explain nothing at this place."""
    groups = [
        each
        for each in read_folder(catalogue).crashers
        if name in (one.finding.culprit for one in (each, *each.variants))
    ]
    for each in groups:
        shutil.copytree(each.path, folder / each.path.relative_to(catalogue))
    return len(groups)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*KERNELS.split(), *OPTIMIZERS.split()])
    parser.add_argument("--cases", type=int, default=48)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--store", type=Path, default=Path(__file__).parents[1] / "crashers")
    options, reported = parser.parse_args(), 0
    for name in options.names:
        with tempfile.TemporaryDirectory(prefix="ortfuzz-") as scratch:
            build, store = planted(Path(scratch, "build"), name), Path(scratch, "store")
            known = its_crashers(options.store, name, store)
            aim = ["--optimizer" if name in OPTIMIZERS.split() else "--operator", name, "--no-coverage", "--jobs", 1]
            run = ortfuzz("run", "--ort", build, *aim, "--cases", options.cases, "--seed", options.seed, "--out", store)
            new = [each for each in run.result["findings"] if each["state"] == "new"]
            # A new finding counts only if it is the planted one: the release itself has to pass its repro.
            own = [each for each in new if ortfuzz("check", each["path"], "--ort", "cpu@1.32.0").status != 1]
        reported += run.status == 1 and bool(own)
        first = own[0]["title"] if own else "MISSED"
        print(
            f"{name}: {known} known; {len(own)} of {len(new)} new are the planted one, in {run.seconds:.0f} s: {first}",
            flush=True,
        )
    print(f"{reported} of {len(options.names)} planted regressions fail the run")


if __name__ == "__main__":
    main()
