"""Scores for one's own recordings, calibrated on training recordings that were left out.

Segments of one recording are too alike to set a threshold by. And a test segment that is shorter
than the training ones, or was recorded at a lower rate, is unlike them through no fault.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bench.common.errors import BenchError
from bench.common.messages import note
from bench.data.audio import Excerpt
from bench.evaluation.run_files import FOLDS
from bench.running.plan import Job
from bench.running.scoring import fit

ENOUGH = 200  # left-out segments: no further folds are run once this many have a score
FEW = 30  # recordings


class Handicap(NamedTuple):
    """How a segment falls short of the usual training segment."""

    share: float = 1.0  # of its length, in quarter octaves
    rate: int | None = None  # the file's, if that is lower


def calibrated(job: Job, test: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The left-out training segments with their scores, and the scored `test` on the same scale.

    A handicapped test segment is scored by the fits that left something out, and standardised by
    their scores of the left-out segments under the same handicap.
    """
    train = job.machine.split("train")
    handicaps = _handicaps(test, train)
    odd = test[[handicap != Handicap() for handicap in handicaps]]
    scored, odd_scores, alike = [], [], defaultdict[Handicap, list](list)
    for kept, rows in _folds(job, train):
        fitted = fit(job, kept)
        scored.append(rows.assign(score=fitted.scores(rows)))
        odd_scores += [fitted.scores(odd)] if len(odd) else []
        for handicap in sorted(set(handicaps) - {Handicap()}, key=str):
            alike[handicap].extend(fitted.scores(_with(handicap, rows[:ENOUGH])))
    left_out = pd.concat(scored).sort_index()
    usual, scores = left_out.score.to_numpy(), test.score.to_numpy(copy=True)
    if len(odd):
        scores[test.index.isin(odd.index)] = np.mean(odd_scores, axis=0)
    for handicap, theirs in alike.items():
        rows = [handicap == own for own in handicaps]
        stretch = usual.std() / np.std(theirs) if np.std(theirs) and usual.std() else 1
        scores[rows] = usual.mean() + stretch * (scores[rows] - np.mean(theirs))
    _warn(job, left_out, handicaps)
    return left_out, test.assign(score=scores)


def _warn(job: Job, left_out: pd.DataFrame, handicaps: list[Handicap]) -> None:
    if (count := left_out.name.nunique()) < FEW:
        note(
            f"{job.machine.name}: the threshold rests on {count} recordings. If recordings differ"
            f" from each other, a normal one has 1 chance in {count + 1} of being odder than all of"
            " them. Trust the ranking more than the decisions."
        )
    if lower := sorted({handicap.rate for handicap in handicaps if handicap.rate}):
        note(
            f"{job.machine.name}: some test recordings have only {lower[0]} Hz, so their scores are"
            f" less sure. --sample-rate {lower[0]} puts all on one footing."
        )


def _handicaps(test: pd.DataFrame, train: pd.DataFrame) -> list[Handicap]:
    shares = 2 ** (np.round(4 * np.log2(_seconds(test) / np.median(_seconds(train)))) / 4)
    usual_rate = min(train.rate.median(), train.excerpt.iloc[0].rate)
    return [
        Handicap(min(1.0, share), int(rate) if rate < usual_rate else None)
        for share, rate in zip(shares, test.rate, strict=True)
    ]


def _seconds(rows: pd.DataFrame) -> np.ndarray:
    return (
        np.array([excerpt.stop - excerpt.start for excerpt in rows.excerpt]) / rows.rate.to_numpy()
    )


def _folds(job: Job, train: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """The rows to fit on, and those left out: whole recordings, or stretches of a lone one."""
    if len(train) < 2:
        raise BenchError(
            f"{job.machine.folder} has one short training recording, and a threshold needs some to"
            " leave out. Add recordings, or give a shorter --segment."
        )
    recording = pd.factorize(train.name)[0]
    folds = recording % FOLDS if recording.any() else np.arange(len(train)) * FOLDS // len(train)
    for fold in np.unique(folds):
        if (folds < fold).sum() < ENOUGH:
            yield train[folds != fold], train[folds == fold]


def _with(handicap: Handicap, rows: pd.DataFrame) -> pd.DataFrame:
    """The segments under that handicap: each cut into as many short ones as it holds."""

    def pieces(whole: Excerpt) -> list[Excerpt]:
        length = max(1, round(handicap.share * (whole.stop - whole.start)))
        starts = range(whole.start, whole.stop - length + 1, length)[: max(1, ENOUGH // len(rows))]
        return [replace(whole, start=at, stop=at + length, via=handicap.rate) for at in starts]

    return rows.assign(excerpt=rows.excerpt.map(pieces)).explode("excerpt")
