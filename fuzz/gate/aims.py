"""Maps a changed file to the operators, optimizers, types and settings that run it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.sources import GRAPHS, OPERATORS, PATTERNS
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.examine.probes import kernels_of
from ortfuzz.fuzz.gate import names
from ortfuzz.fuzz.gate.repository import Repository, registered
from ortfuzz.fuzz.providers.provider import Named
from ortfuzz.generators.operators import key_of, name_of
from ortfuzz.oracles.optimizers import RULES, anchors
from ortfuzz.oracles.outcome import HOST

_CODE = re.compile(r"\.(cc?|cpp|cuh?|hp?p?|inc|S|asm|wgsl|template)$")
_BUILD = re.compile(r"(^|/)cmake/")
_ELSEWHERE = re.compile(
    r"(^|/)(test|tests|docs|samples|tools|csharp|java|js|objectivec|rust|winml|orttraining)/(?!.*\.wgsl)"
)
_PROVIDER = re.compile(r"(?:providers|contrib_ops)/(?!shared|utils)(\w+)/")
_TYPES = {
    "float16": r"mlfloat16|(?<!b)f(?:loat|p)16|half|hgemm|hqnbit",
    "bfloat16": r"bfloat16|bf16|sbgemm",
    "double": r"\bdouble\b|dgemm",
    "float8e4m3fn": r"float8|fp8",
    "string": r"<std::string>",
    **{name: rf"[<,] ?{name}_t ?[>,)]" for name in ("int8", "uint8", "int16", "int32", "uint32", "int64", "uint64")},
}
# So many operators of a diff's hunks tell what it is about. More are a list of them all.
_MOST_NAMED = 40
# An operator that is named is drawn so many times more.
_NAMED_WEIGHT = 3


@dataclass(frozen=True)
class Aim:
    """`provider` is the one that the file belongs to, if any. `named` are the operators that it or its hunks name.

    With neither operators nor optimizers it is about `everything`, unless it is no code of a build's.
    """

    path: str
    provider: str = ""
    operators: tuple[str, ...] = ()
    named: tuple[str, ...] = ()
    optimizers: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    is_code: bool = True

    @property
    def everything(self) -> bool:
        return self.is_code and not (self.operators or self.optimizers)


@dataclass(frozen=True)
class Mapper:
    """It knows a build's `operators`, `optimizers` and the keys of its `settings`."""

    operators: Collection[str]
    optimizers: Collection[str]
    settings: Collection[str]
    repository: Repository | None = None

    @classmethod
    def of(cls, plan: Plan, repository: Repository | None = None) -> "Mapper":
        with Examiner(plan.runtime) as examiner:
            operators = list(map(name_of, kernels_of([examiner]).candidates()))
        logged = {
            *plan.runtime.transformer_order,
            *(name for each in plan.library().values() for name in each.optimizers),
        }
        optimizers = (logged - RULES.keys()) | {name for rules in RULES.values() for name in rules}
        return cls(operators, sorted(optimizers), plan.runtime.switches, repository)

    def aim(self, name: str, hunks: str) -> Aim:
        if not _BUILD.search(name) and (_ELSEWHERE.search(name.replace("providers/js/", "")) or not _CODE.search(name)):
            return Aim(name, is_code=False)
        path, owner = PurePosixPath(name), _PROVIDER.search(name)
        provider = owner[1] if owner and "graph" not in path.parts else "cpu" if "mlas" in path.parts else ""
        changed = "\n".join(re.findall(r"^[-+].*", hunks, re.MULTILINE))
        types = tuple(each for each, form in _TYPES.items() if re.search(form, f"{path.stem} {changed}".lower()))
        whole = self.repository.text(path) if self.repository else ""
        aim = Aim(name, provider, types=types, settings=self._settings(path, hunks + whole))
        if "optimizer" in path.parts:
            return replace(aim, optimizers=self._optimizers(path, hunks + whole))
        named = self._known(re.findall(r"\b[A-Z]\w+", hunks))
        named = named if len(named) <= _MOST_NAMED else []
        by_name = self._by_name(path, named)
        is_generic = not (provider or by_name)
        operators = [] if is_generic else [*self._by_reading(path), *by_name, *self._known(registered(hunks))]
        operators = list(dict.fromkeys(operators))
        stem = "".join(names.words(path.stem))
        named += [each for each in operators if stem and key_of(each)[1].lower() in (stem, f"{stem}alization")]
        return replace(aim, operators=tuple(operators), named=tuple(each for each in named if each in operators))

    def _known(self, words: Sequence[str]) -> list[str]:
        wanted = set(words)
        return [name for name in self.operators if key_of(name)[1] in wanted]

    def _by_name(self, path: PurePosixPath, named: list[str]) -> list[str]:
        if "mlas" in path.parts:
            return names.operators_of_mlas(path, self.operators)
        if "graph" in path.parts and "contrib_ops" in path.parts:
            # The schemas and shape inference of ORT's own operators. A file is named after their folder.
            own = [name for name in self.operators if name.startswith("com.microsoft")]
            folder = PurePosixPath(path.stem.partition("_")[0], "_")
            by_folder = names.operators_of_kernel(folder, own) or [each for each in own if folder.parts[0] in each]
            return [each for each in named if each in own] or by_folder or own
        if re.search(r"_(execution_provider|contrib_kernels)$", path.stem):
            return named
        is_kernel = len(path.parts) == 1 or _PROVIDER.search(path.as_posix())
        return names.operators_of_kernel(path, self.operators) if is_kernel else []

    def _by_reading(self, path: PurePosixPath) -> list[str]:
        """Those that the nearest files register. Any other file of a provider leads to the list of all its kernels."""
        if self.repository is None:
            return []
        found: list[str] = []
        for at, ring in enumerate(self.repository.rings(path)):
            kernels = (each for each in ring if not re.search("execution_provider|contrib_kernels|/graph/", str(each)))
            found += self._known([word for each in kernels for word in registered(self.repository.text(each))])
            if found and (at > 1 or path.suffix != ".h"):
                break
        return found

    def _optimizers(self, path: PurePosixPath, text: str) -> tuple[str, ...]:
        classes = {
            "".join(names.words(each)) for each in re.findall(r"\b(\w+)::(?:ApplyImpl|Apply|Satisfy\w+)\(", text)
        }
        found = [name for name in self.optimizers if "".join(names.words(name)) in classes]
        found += names.optimizers_of(path, self.optimizers)
        for ring in self.repository.rings(path) if self.repository and not found else ():
            found = found or [name for each in ring for name in names.optimizers_of(each, self.optimizers)]
        return tuple(dict.fromkeys(found or self.optimizers))

    def _settings(self, path: PurePosixPath, text: str) -> tuple[str, ...]:
        """A key is spelled out, or stands in the name of a constant, or has a rare word of the file's name."""
        constants = " ".join(re.findall(r'\bkOrt\w+|"[\w.]+"', text)).lower().replace("_", "")
        rare = re.findall("lut|kleidiai|fpa_?intb", path.as_posix().lower())
        last_words = {key: key.rpartition(".")[2].replace("_", "").removeprefix("use") for key in self.settings}
        return tuple(
            key
            for key, word in sorted(last_words.items())
            if word in constants or any(each.replace("_", "") in key.replace("_", "") for each in rare)
        )


def aimed(plan: Plan, aims: Sequence[Aim], operators: Collection[str]) -> Plan:
    """For the files that can run here. An optimizer that has no pattern is met by all of them, and by graphs."""
    plan = replace(plan, types=_all(aims, "types"), switches=_all(aims, "settings"))
    if not aims or any(each.everything for each in aims):
        return plan
    chosen, optimizers = [*_all(aims, "operators"), *_all(aims, "named") * _NAMED_WEIGHT], _all(aims, "optimizers")
    fired = {name for each in plan.library().values() for name in each.optimizers}
    generators = [GRAPHS]
    if chosen:
        generators.append(OPERATORS)
    if optimizers:
        generators.append(PATTERNS)
    chosen = chosen or [name for each in optimizers for name in anchors(each) if name in operators]
    owners = {each.provider for each in aims}
    if len(owners) == 1 and not owners & {"", HOST}:
        # Then only what is placed there is drawn.
        plan = replace(plan, runtime=replace(plan.runtime, named=(*plan.runtime.named, Named(owners.pop()))))
    optimizers = optimizers if {*optimizers} <= fired else ()
    return replace(plan, generators=tuple(generators), operators=tuple(chosen), optimizers=optimizers)


def _all(aims: Sequence[Aim], field: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for aim in aims for name in getattr(aim, field)))
