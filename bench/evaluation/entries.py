"""A table's rows: the seeds of one system taken together, if they are the same experiment."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from bench.common.files import digest
from bench.evaluation.intervals import errors, interval
from bench.evaluation.records import Record
from bench.evaluation.result import Result


class Spread(NamedTuple):
    mean: float
    deviation: float | None = None  # the sample standard deviation; None with one seed


@dataclass(frozen=True, eq=False)
class Entry:
    name: str
    results: tuple[Result, ...]

    @property
    def first(self) -> Result:
        return self.results[0]

    @property
    def marks(self) -> tuple[str, ...]:
        return self.first.marks

    @property
    def seeds(self) -> list[int | None]:
        return [result.seed for result in self.results]

    @property
    def standing(self) -> tuple:
        """Entries are equals, and may be ranked against each other, only if this is the same."""
        return self.marks, self.first.clips, len(self.first.gaps)  # partial in the same ways

    @property
    def interval(self) -> tuple[float, float] | None:
        draws = [result.draws for result in self.results if result.draws is not None]
        scores = [result.score for result in self.results]
        return interval(self.spread().mean, errors(scores, draws)) if draws else None

    def spread(self, machine: str | None = None, metric: str | None = None) -> Spread:
        """Over seeds, of `Result.mean`."""
        values = [result.mean(machine, metric) for result in self.results]
        several = len(values) > 1 and not math.isnan(values[0])
        return Spread(statistics.fmean(values), statistics.stdev(values) if several else None)


def recipe(record: Record) -> str:
    """A digest of all that decides a run's scores, apart from its seed."""
    made = [record.system, record.task, record.preset, record.settings, record.source]
    return digest([*made, record.inputs, record.weights, record.simulated])


def gather(results: Iterable[Result]) -> list[Entry]:
    """Entries in the order given. Those that would look alike get names that tell them apart."""
    experiments: dict[str, list[list[Result]]] = defaultdict(list)
    for result in results:
        groups = experiments[_experiment(result)]
        group = next((g for g in groups if not any(_clash(result, other) for other in g)), None)
        groups.append([result]) if group is None else group.append(result)
    entries = [
        Entry(group[0].system, tuple(sorted(group, key=lambda result: result.seed or 0)))
        for groups in experiments.values()
        for group in groups
    ]
    return told_apart(entries)


def told_apart(entries: list[Entry]) -> list[Entry]:
    renamings: list[Callable[[Entry], str]] = [
        lambda e: f"{e.name} ({seed_list(e)})" if e.first.seed is not None else e.name,
        lambda e: f"{e.first.system} ({e.first.folder})" if e.first.record else str(e.first.folder),
    ]
    for rename in renamings:
        looks = [(entry.name, entry.marks) for entry in entries]
        entries = [
            replace(e, name=rename(e)) if looks.count((e.name, e.marks)) > 1 else e for e in entries
        ]
    return entries


def seed_list(entry: Entry) -> str:
    return f"seed{'s' * (len(entry.seeds) > 1)} {', '.join(map(str, entry.seeds))}"


def classes(entries: Sequence[Entry]) -> list[list[Entry]]:
    """Equals together, each class with its best first; the least marked class comes first."""
    equals: dict[tuple, list[Entry]] = defaultdict(list)
    for entry in entries:
        equals[entry.standing].append(entry)
    ranked = [sorted(group, key=_rank) for group in equals.values()]
    return sorted(ranked, key=lambda group: _class_order(group[0]))


def _rank(entry: Entry) -> tuple[float, str]:
    score = entry.spread().mean
    return 0 if math.isnan(score) else -round(score, 12), entry.name


def _class_order(entry: Entry) -> tuple:
    marks = entry.marks
    size = -len(entry.first.values), len(entry.first.gaps)
    return "simulated" in marks, len(marks), marks, size, entry.first.clips


def _clash(one: Result, other: Result) -> bool:
    """The same seed is a repeat, not more evidence; an edited module makes another system."""
    ours, theirs = (
        {
            module: content
            for entry in (result.record.machines.values() if result.record else ())
            for module, content in entry.late_imports.items()
        }
        for result in (one, other)
    )
    return one.seed == other.seed or any(theirs.get(m, ours[m]) != ours[m] for m in ours)


def _experiment(result: Result) -> str:
    made: object = str(result.folder.absolute().parent)
    if record := result.record:
        entries = [record.machines.get(machine) for machine in result.machines]
        made = [recipe(record), [entry and (entry.data, entry.other_data) for entry in entries]]
    return digest([result.system, made, result.clips, result.marks, result.gaps])
