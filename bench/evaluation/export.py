"""Results as JSON values and as DataFrames."""

from typing import TYPE_CHECKING, Any

from bench.evaluation.entries import Entry
from bench.evaluation.result import Result, as_rows

if TYPE_CHECKING:
    import pandas as pd


def summary_of(result: Result) -> dict[str, Any]:
    return {
        "system": result.system,
        "seed": result.seed,
        "score": result.score if result.values else None,
        "complete": result.complete,
        "preset": result.preset,
        "marks": list(result.marks),
        "folder": str(result.folder),
    }


def result_json(result: Result) -> dict[str, Any]:
    alone = Entry(result.system, (result,)).interval
    return summary_of(result) | {
        **({"interval": alone} if alone else {}),
        "gaps": list(result.gaps),
        "missing": [place._asdict() for place in result.missing],
        "not_applicable": as_rows(dict.fromkeys(result.not_applicable)),  # type: ignore[arg-type]
        "rows": as_rows(result.values),
        "other_rows": as_rows(result.others),
    }


def entry_json(entry: Entry) -> dict[str, Any]:
    head = summary_of(entry.first)
    return {
        "system": entry.name,
        "seeds": entry.seeds,
        "score": entry.spread().mean if entry.first.values else None,
        "deviation": entry.spread().deviation,
        "interval": entry.interval,
    } | {key: head[key] for key in ("complete", "preset", "marks")}


def as_frame(rows: list[dict[str, Any]], columns: list[str] | None = None) -> "pd.DataFrame":
    import pandas as pd  # half a second that the command line does without

    return pd.DataFrame(rows, columns=columns)
