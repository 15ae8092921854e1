"""What `run` prints for an eval task whose labels are not at hand: where the scores are."""

import json
from pathlib import Path

from bench.evaluation.records import read_record
from bench.reporting.formats import rows_text


def render_unlabelled(folders: list[Path], style: str) -> str:
    records = {folder: record for folder in folders if (record := read_record(folder))}
    rows = [[record.system, record.seed, str(folder)] for folder, record in records.items()]
    if style != "json":
        return rows_text(["system", "seed", "folder"], rows, style)
    unscored = {"score": None, "complete": False, "rows": list[dict]()}
    results = [{"system": name, "seed": seed, "folder": at} | unscored for name, seed, at in rows]
    return json.dumps({"task": next(iter(records.values())).task, "results": results}, indent=1)
