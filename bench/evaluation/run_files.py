"""One machine's scores as the files of a run's folder, with the threshold behind its decisions."""

import warnings

import numpy as np
import pandas as pd

from bench.data.editions import Task
from bench.evaluation.records import score_file, training_file


def threshold(training_scores: np.ndarray, false_alarm_rate: float) -> float:
    """The quantile of a three-parameter gamma fit that the 2021 baselines use."""
    from scipy.stats import gamma

    centre, spread = training_scores.mean(), training_scores.std()
    if np.ptp(training_scores) == 0:
        return float(training_scores[0])
    # The fit has a free location and scale, so standardising changes nothing but the optimiser's
    # footing: on raw scores near 1e-9 or 1e9 it stops far from the optimum.
    with warnings.catch_warnings(action="ignore"):
        fitted = gamma.fit((training_scores - centre) / spread)
    return float(centre + spread * gamma.ppf(1 - false_alarm_rate, *fitted))


def run_files(
    task: Task, machine: str, test: pd.DataFrame, training: pd.DataFrame, limit: float
) -> dict[str, str]:
    """File name to content. Both tables have the columns clip, section, domain and score."""
    columns = ["clip", "section", "domain", "score"]
    files = {training_file(machine): training[columns].to_csv(index=False, lineterminator="\n")}
    test = test.assign(decision=(test.score > limit).astype(int)).sort_values("clip")
    for place, rows in test.groupby(["section", "domain"] if task.domain_given else ["section"]):
        for kind, column in (("anomaly_score", "score"), ("decision_result", "decision")):
            text = rows[["clip", column]].to_csv(header=False, index=False, lineterminator="\n")
            files[score_file(kind, machine, *place)] = text
    return files
