"""Few-shot adaptation to a shifted domain: a prototypical network, with Reptile, with outliers."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bench import Amount, BenchError, Clips, Count, System
from systems.parts.classes import codes, identities, is_source, members
from systems.parts.few_shot import Recipe, embedder, fine_tuned, meta_trained
from systems.parts.prototypes import Prototypes

# The attributes of 2021 that the paper's Table I makes tasks of.
TABLE_I = (
    "model", "speed", "voltage", "arm_length", "weight", "type", "velocity", "displacement",
    "pattern", "pump", "valves",
)  # fmt: skip
MOST_SHOTS, MOST_RIVALS = 30, 12  # clips to fine-tune on; no edition has more shots
MOST_STRANGERS = 2000  # other machines' clips to keep in memory


class ProtoNet(System):
    """A prototypical network: how unlikely a clip's own section is, by distance to prototypes.

    Target clips are scored against the prototypes of the few target shots. Where there is one
    section, operating conditions are the classes, and the best class and domain count.
    """

    name = "protonet"
    paper = "Chen, Bondi and Das, Learning to Adapt to Domain Shifts with Few-shot Samples (2022)"
    memory_gb = 6
    tasks: str = "main"  # to train on: main (the sections), all, an attribute, or a task's number
    steps: Count = 10000
    ways: Count = 3  # the most classes in an episode
    shots: Count = 3  # support clips per class
    queries: Count = 5  # query clips per class
    windows: Count = 32  # per clip
    frames: Count = 64  # of a window
    hop: Count = 8  # frames between the windows that training draws from
    rate: Amount = 0.001
    smoothing: Amount = 0.0  # of the labels
    standardise: bool = False  # each band, by the training clips
    adapt: Literal["none", "prototypes", "fine-tune"] = "prototypes"  # to the target shots
    tuning_steps: Count = 50
    tuning_norms: Literal["frozen", "updated"] = "frozen"  # batch norm while fine-tuning
    pooling: Literal["scores", "embeddings"] = "scores"  # what is averaged over a clip's windows
    formula: Literal["auto", "posterior", "distance"] = "auto"  # auto: distance with one section
    quick = {
        "steps": 250,
        "windows": 4,
        "frames": 16,
        "hop": 1,
        "smoothing": 0.1,
        "standardise": True,
        "pooling": "embeddings",
    }

    def recipe(self) -> Recipe:
        return Recipe(
            self.steps,
            self.ways,
            self.shots,
            self.queries,
            self.windows,
            self.frames,
            self.hop,
            self.rate,
            self.smoothing,
            self.standardise,
        )

    def strangers(self, train: Clips) -> Clips:
        return train[:0]

    def fit(self, train: Clips) -> None:
        classes, self.notes = identities(train, self.seed)
        source = is_source(train)
        several = train.table.section.nunique() > 1
        self.posterior = several if self.formula == "auto" else self.formula == "posterior"
        tasks = self.chosen_tasks(train[source], classes[source])
        state = meta_trained(train[source], tasks, self.strangers(train), self.recipe())
        self.network = embedder(state, self.device)
        self.source = Prototypes(
            self.network, train[source], classes[source], "source", self.frames
        )
        self.targets: list[Prototypes] = []  # as trained, then perhaps fine-tuned
        if self.adapt != "none" and not source.all():
            rows, labels = self.support(train, classes, source)
            self.targets.append(
                Prototypes(self.network, train[rows], labels, "target", self.frames)
            )
            if self.adapt == "fine-tune":
                few = _first_few(labels, source[rows])
                how = (self.tuning_steps, self.recipe(), self.tuning_norms == "frozen")
                tuned = fine_tuned(state, train[rows[few]], codes(labels[few]), *how)
                network = embedder(tuned, self.device)
                self.targets.append(Prototypes(network, train[rows], labels, "target", self.frames))

    def score(self, test: Clips) -> Tensor:
        how = (self.pooling, self.posterior)
        if not self.targets:
            return self.source.scores(test, *how)
        if not self.task.domain_given:
            views = (self.source, self.targets[-1])
            return torch.minimum(*(view.scores(test, *how) for view in views))
        target = self.targets[-1]
        shifted = (
            (test.table.domain == "target") & test.table.section.isin(target.sections)
        ).to_numpy()
        scores = torch.empty(len(test), dtype=torch.float64)
        for view, rows in ((self.source, ~shifted), (target, shifted)):
            scores[np.flatnonzero(rows)] = view.scores(test[rows], *how)
        return scores

    def embedding_views(self, clips: Clips) -> dict[str, tuple[Tensor, Tensor | None]]:
        views = zip(("as trained", "fine-tuned"), self.targets or [self.source], strict=False)
        return {title: (view.clip_embeddings(clips), view.centres) for title, view in views}

    def chosen_tasks(self, source: Clips, classes: np.ndarray) -> list[np.ndarray]:
        """Tasks as a class number per clip. One with a single class is no task."""
        attributes = source.attributes()
        if self.task.year == 2021:
            attributes = attributes.filter(TABLE_I)
        named = {"main": classes} | {
            str(name): codes(column) for name, column in attributes.items()
        }
        tasks = {name: task for name, task in named.items() if len(members(task)) > 1}
        if not tasks:
            raise BenchError("It needs at least two classes of two source clips each.")
        if self.tasks.isdigit():  # for sweeps: a machine with fewer tasks repeats its last
            name = list(tasks)[min(max(int(self.tasks), 1), len(tasks)) - 1]
            self.notes += (f"trained on the task {name}",)
            return [tasks[name]]
        if self.tasks not in ("all", *tasks):
            raise BenchError(f"It has no task {self.tasks!r}. There are: all, {', '.join(tasks)}.")
        return [task for name, task in tasks.items() if self.tasks in ("all", name)]

    def support(
        self, train: Clips, classes: np.ndarray, source: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows and classes behind the target prototypes.

        In the paper the target sections are each other's rivals. Where the shots are all of one
        section, a few clips of each source class join them, or any clip at all would fit.
        """
        rows = np.flatnonzero(~source)
        if train.table.section[rows].nunique() < 2:
            groups = members(np.where(source, classes, -1))
            rng = np.random.default_rng(self.seed)
            rows = np.concatenate([rows, *(rng.permutation(some)[: self.shots] for some in groups)])
        return rows, 2 * classes[rows] + source[rows]


class ProtoNetReptile(ProtoNet):
    """ProtoNet, meta-trained by Reptile on all auxiliary tasks, fine-tuned on the target shots."""

    name = "protonet-reptile"
    tasks: str = "all"
    adapt: Literal["none", "prototypes", "fine-tune"] = "fine-tune"
    inner_steps: Count = 8
    step: Literal["outer", "inner"] = "outer"  # which kind `steps` counts
    quick = ProtoNet.quick | {"steps": 60}

    def recipe(self) -> Recipe:
        outer = self.steps if self.step == "outer" else max(1, self.steps // self.inner_steps)
        return replace(
            super().recipe(), episodes=outer * self.inner_steps, inner_steps=self.inner_steps
        )


class ProtoNetReptileOE(ProtoNetReptile):
    """The paper's full system: Reptile with outlier exposure to other machines and warped clips."""

    name = "protonet-reptile-oe"
    others = "task"
    outlier_weight: Amount = 0.2  # λ
    outliers: Count = 6  # clips per episode: half from other machines, half warped
    warp: Amount = 0.2  # the mel axis is stretched or shrunk by between half of this and this

    def recipe(self) -> Recipe:
        exposure = {"outlier_weight": self.outlier_weight, "warp": self.warp}
        return replace(super().recipe(), outliers=self.outliers, **exposure)  # type: ignore[arg-type]

    def strangers(self, train: Clips) -> Clips:
        others = train.others()
        if not len(others):
            self.notes += ("no other machine on disk: the outliers are warped clips alone",)
        return others[:: len(others) // MOST_STRANGERS + 1]


def _first_few(labels: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Positions of the target shots and their rivals to fine-tune on, from the classes in turn."""
    order = pd.Series(labels).groupby(labels).cumcount().to_numpy().argsort(kind="stable")
    return np.sort([*order[~source[order]][:MOST_SHOTS], *order[source[order]][:MOST_RIVALS]])
