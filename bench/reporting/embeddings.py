"""t-SNE of the test clips' embeddings, a panel for each view that a system offers."""

from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from safetensors import safe_open

from bench.evaluation.discovery import Place
from bench.evaluation.labels import Labels
from bench.evaluation.records import file_name, read_record
from bench.reporting.plots import COLOURS, STYLE, save
from bench.running.runs import Runs
from bench.running.store import embeddings_file

MOST_POINTS = 3000
MARKERS = {(False, False): "o", (False, True): "x", (True, False): "^", (True, True): "+"}


def draw_embeddings(runs: Runs, folder: str | Path) -> list[Path]:
    """A picture for each stored set of embeddings (`run(..., embeddings=True)` stores them)."""
    paths = []
    with rc_context(STYLE):  # type: ignore[arg-type]
        for job in runs.jobs:
            stored = job.folder / embeddings_file(job.machine.name)
            if stored.is_file() and (record := read_record(job.folder)):
                marks = ["shortened"] * (record.preset != "paper") + [
                    "simulated"
                ] * record.simulated
                title = f"{job} [{', '.join(marks)}]" if marks else str(job)
                name = f"embeddings-{record.system}-{job.machine.name}-seed-{record.seed}"
                figure = _figure(stored, _labelled(runs, job.machine.split("test")), title)
                paths += save(figure, Path(folder) / file_name(name))
    return paths


def _labelled(runs: Runs, test: pd.DataFrame) -> pd.DataFrame:
    """Where an eval task's names say nothing, its labels come from the organisers' files."""
    if not runs.labels or test.label.notna().all():
        return test
    labels = Labels(runs.labels, runs.task)
    clips = [
        labels.clips(Place(machine, section, None))[Path(name).stem.lower()]
        for machine, section, name in zip(test.machine, test.section, test.name, strict=True)
    ]
    return test.assign(label=[c.label for c in clips], domain=[c.domain for c in clips])


def _figure(stored: Path, test: pd.DataFrame, title: str) -> Figure:
    with safe_open(stored, "numpy") as file:
        titles = file.metadata()["titles"].split("\n")
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    figure = Figure((3.3 * len(titles) + 1.2, 3.4), layout="constrained")
    every = slice(None, None, len(test) // MOST_POINTS + 1)
    for axes, view in zip(figure.subplots(1, len(titles), squeeze=False)[0], titles, strict=True):
        vectors = arrays[f"clips/{view}"][every]
        _panel(axes, vectors, arrays.get(f"prototypes/{view}", vectors[:0]), test[every])
        axes.set(title=view, xticks=[], yticks=[])
    handles, labels = figure.axes[-1].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside right center")
    figure.suptitle(f"{title}: t-SNE of the test clips")
    return figure


def _panel(axes: Axes, vectors: np.ndarray, prototypes: np.ndarray, test: pd.DataFrame) -> None:
    from sklearn.manifold import TSNE

    both = np.concatenate([vectors, prototypes])
    points = np.zeros((len(both), 2))
    if len(both) > 2 and np.ptp(both, axis=0).any():
        start = "pca" if both.shape[1] > 1 else "random"
        tsne = TSNE(perplexity=min(30, (len(both) - 1) / 2), init=start, random_state=0)
        points = tsne.fit_transform(both)
    domain, anomalous = test.domain.fillna("").to_numpy(), (test.label == 1).to_numpy()
    section = test.section.to_numpy() if test.section.nunique() > 1 else np.full(len(test), "")
    hues = section if section[0] else domain
    colours = dict(zip(np.unique(hues), cycle(COLOURS), strict=False))
    for part, side, flag in sorted(set(zip(section, domain, anomalous, strict=True))):
        x, y = points[: len(test)][(section == part) & (domain == side) & (anomalous == flag)].T
        label = " ".join(filter(None, (part, side, "anomalous" if flag else ""))) or "clips"
        marker = MARKERS[side == "target", bool(flag)]
        axes.scatter(x, y, 14, colours[part or side], marker=marker, lw=0.7 * flag, label=label)
    if len(prototypes):
        x, y = points[len(test) :].T
        axes.scatter(x, y, 90, "gold", marker="*", edgecolors="k", lw=0.5, label="prototype")
        for number, point in enumerate(zip(x, y, strict=True), 1):
            axes.annotate(str(number), point, (4, 4), textcoords="offset points")
