"""The clip table of an official task: a row per clip.

Columns: machine, section, domain (None if hidden), split (train, test or supplemental), label (1 is
anomalous; NaN if unknown), attributes (a dict), name (as in score files) and path.
"""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from bench.common.errors import BenchError, some
from bench.data.audio import Excerpt, probe
from bench.data.editions import SAMPLE_RATE, Task
from bench.data.layout import audio_files, subfolder
from bench.data.names import parse_attributes, parse_name

COLUMNS = ["machine", "section", "domain", "split", "label", "attributes", "name", "path"]


def as_table(rows: list[tuple]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=COLUMNS, dtype=object).astype({"label": float})


def machine_table(task: Task, machine: str, folder: Path) -> tuple[pd.DataFrame, list[Path]]:
    """One machine's clips in name order, and the audio files whose names do not fit their place."""
    rows, strays = [], []
    for part, split in _parts(task):
        for path in audio_files(subfolder(folder, part)):
            name = parse_name(path.name)
            if name and name.section not in task.sections:
                continue  # the edition's other task, unpacked into the same folder
            if not name or name.split not in (split, None) or (name.label and split != "test"):
                strays.append(path)
                continue
            attributes = parse_attributes(name.suffix)
            rows.append(
                (machine, name.section, name.domain, split, name.label, attributes, path.name, path)
            )
    return as_table(rows), strays


def with_audio(table: pd.DataFrame, rate: int = SAMPLE_RATE, downmix: bool = False) -> pd.DataFrame:
    """The table with each file's `excerpt` (all of it) and `rate`. Refuses damaged files."""
    probes = list(zip(table.path, probe(list(table.path)), strict=True))
    if damaged := [f"{path} {found.problem}" for path, found in probes if found.problem]:
        raise BenchError(f"{some(damaged, 3)}. Replace or remove what is damaged, then run again.")
    return table.assign(
        excerpt=[Excerpt(path, f.digest, 0, f.frames, rate, downmix) for path, f in probes],
        rate=[found.rate for _, found in probes],
    )


def _parts(task: Task) -> Iterator[tuple[str, str]]:
    yield "train", "train"
    yield from ((folder, "test") for folder in task.test_folders)
    if task.edition.supplemental_clips:
        yield "supplemental", "supplemental"
