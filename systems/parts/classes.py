"""Labels for self-supervised classifiers, from what the names of training clips give."""

import warnings

import numpy as np
import pandas as pd
import torch

from bench import Clips, log_mel

SYNTHETIC_CLASSES = 4
SYNTHETIC_NOTE = "no usable attribute: trained on synthetic classes (clusters of mean spectra)"


def conditions(clips: Clips) -> np.ndarray:
    """A class number per clip for each combination of machine, section, domain and attributes."""
    table = clips.table
    attributes = [sorted(values.items()) for values in table.attributes]
    names = map(str, zip(table.machine, table.section, table.domain, attributes, strict=True))
    return np.unique(list(names), return_inverse=True)[1]


def identities(clips: Clips, seed: int) -> tuple[np.ndarray, tuple[str, ...]]:
    """The classes that a clip is scored by, and notes for the record.

    They are the sections; with one section, the operating conditions; and if the source domain has
    fewer than two of those, synthetic classes.
    """
    if clips.table.section.nunique() > 1:
        return codes(clips.table.section), ()
    return conditions_or_synthetic(clips, seed)


def conditions_or_synthetic(clips: Clips, seed: int) -> tuple[np.ndarray, tuple[str, ...]]:
    source, classes = is_source(clips), conditions(clips)
    if len(members(classes[source])) > 1:
        return classes, ()
    from sklearn.cluster import KMeans

    spectra = clips[source].map(lambda batch: log_mel(batch, clips.rate).mean(dim=1))
    count = min(SYNTHETIC_CLASSES, max(1, source.sum() // 2))
    clusters = KMeans(count, n_init=10, random_state=seed)
    classes = np.full(len(clips), count)  # the target domain is a class of its own
    with warnings.catch_warnings(action="ignore"):
        classes[source] = clusters.fit_predict(torch.stack(list(spectra)).cpu().numpy())
    if len(members(classes[source])) < 2:  # the clips are too few or too alike: split them evenly
        classes[source] = np.arange(source.sum()) * count // source.sum()
    return codes(classes), (SYNTHETIC_NOTE,)


def is_source(clips: Clips) -> np.ndarray:
    """A mask of the source domain. If all the clips are target clips, they take its place."""
    source = (clips.table.domain != "target").to_numpy()
    return source if source.any() else ~source


def codes(values: pd.Series | np.ndarray) -> np.ndarray:
    """Values as class numbers; -1 where one is missing."""
    return pd.factorize(values, sort=True)[0]


def members(classes: np.ndarray) -> list[np.ndarray]:
    """The rows of each class that has at least two."""
    rows = pd.Series(classes).groupby(classes).indices
    return [found for number, found in rows.items() if number >= 0 and len(found) > 1]
