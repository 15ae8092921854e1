"""Endless streams of batches, as arrays of row numbers."""

from collections.abc import Iterator

import numpy as np


def shuffled(
    rng: np.random.Generator, count: int, size: int, whole_batches: bool = False
) -> Iterator[np.ndarray]:
    """Epoch after epoch, each in a new order.

    An epoch ends in a short batch, unless that would be a single row, which batch norm cannot
    take. With `whole_batches`, it runs on into the next epoch instead.
    """
    rest = np.empty(0, dtype=np.int64)
    while True:
        order = np.concatenate([rest, rng.permutation(count)])
        whole = len(order) // size * size
        yield from order[:whole].reshape(-1, size)
        if whole_batches:
            rest = order[whole:]
        elif count - whole > 1 or not whole:
            yield order[whole:] if count > 1 else order.repeat(2)


def steps_per_epoch(count: int, size: int) -> int:
    """The number of batches that `shuffled` makes of one epoch."""
    return max(1, count // size + (count % size > 1))


def step_count(count: int, size: int, epochs: int, most: int | None = None) -> int:
    """The batches in that many epochs, or `most` if that is fewer."""
    steps = epochs * steps_per_epoch(count, size)
    return min(steps, most or steps)


def with_quotas(
    rng: np.random.Generator, size: int, rest: np.ndarray, *quotas: tuple[np.ndarray, int]
) -> Iterator[np.ndarray]:
    """Batches with exactly n rows from each (rows, n) of `quotas`, filled up from `rest`.

    That is how ten target clips are heard in every batch. An empty group's places go to `rest`.
    """
    groups = [(rows, count) for rows, count in quotas if len(rows) and count]
    groups.append((rest, max(1, size - sum(count for _, count in groups))))
    groups = [(rows, count) for rows, count in groups if len(rows)]
    streams = [shuffled(rng, len(rows), count, whole_batches=True) for rows, count in groups]
    for picks in zip(*streams, strict=True):
        yield np.concatenate([rows[pick] for (rows, _), pick in zip(groups, picks, strict=True)])


def episode(
    rng: np.random.Generator, classes: list[np.ndarray], ways: int, shots: int, queries: int
) -> tuple[np.ndarray, np.ndarray]:
    """Support (ways, shots) and query (ways, queries) rows of at most `ways` of the classes.

    No row is in both. A class with too few rows (it needs two) repeats some within each side.
    """
    support, query = [], []
    for index in rng.permutation(len(classes))[:ways]:
        rows = rng.choice(classes[index], min(len(classes[index]), shots + queries), replace=False)
        cut = max(1, len(rows) * shots // (shots + queries))
        support.append(np.resize(rows[:cut], shots))
        query.append(np.resize(rows[cut:], queries))
    return np.stack(support), np.stack(query)


def training_share(count: int, seed: int | None = None) -> np.ndarray:
    """The nine tenths of the rows that the baselines train on: the first, or with a seed any."""
    kept = max(1, int(0.9 * count))
    return (
        np.arange(kept) if seed is None else np.random.default_rng(seed).permutation(count)[:kept]
    )
