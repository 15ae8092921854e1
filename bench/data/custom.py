"""One's own recordings as a clip table: DIR/<machine>/train/ and test/, with any file names."""

import os
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bench.common.errors import BenchError, some
from bench.common.files import visible
from bench.common.messages import note
from bench.data.attribute_file import described
from bench.data.audio import EXTENSIONS, Excerpt
from bench.data.layout import subfolder
from bench.data.table import as_table

MAX_CLIPS = 500_000  # recordings, and segments, of one machine
MAX_SEGMENT_SECONDS = 600
_LABELS = {"normal": 0, "anomaly": 1}
_OTHER_AUDIO = (".mp3", ".m4a", ".aac", ".ogg", ".opus", ".aif", ".aiff", ".wma")


def custom_folders(data: Path) -> dict[str, Path]:
    """Each machine's folder: those in `data` that have a train/ or test/, or `data` itself."""
    if not data.is_dir():
        raise BenchError(f"--data {data} is not a folder. Give the one with the machine folders.")
    for candidates in (visible(data), [data.resolve()]):
        folders = [folder for folder in candidates if folder.is_dir()]
        if found := {f.name: f for f in folders if subfolder(f, "train") or subfolder(f, "test")}:
            return found
    return {}


def custom_table(machine: str, folder: Path) -> pd.DataFrame:
    """A row per recording, named by its path below train/ or test/."""
    rows = []
    for split in ("train", "test"):
        root = subfolder(folder, split)
        for path in _recordings(root) if root else ():
            name = path.relative_to(root or folder).as_posix()
            label = _LABELS.get(name.lower().partition("/")[0])
            if split == "train" and label:
                raise BenchError(f"{path.parent} is under train/, which is for normal sound only.")
            domain = "source" if split == "train" else None
            rows.append((machine, "00", domain, split, label, dict[str, str](), name, path))
    return described(as_table(rows), folder)


def segmented(table: pd.DataFrame, seconds: float) -> pd.DataFrame:
    """A row per segment, with its `start` in seconds."""
    lengths = [max(1, round(seconds * rate)) for rate in table.rate]
    count = sum(whole.stop // length for whole, length in zip(table.excerpt, lengths, strict=True))
    if count > MAX_CLIPS:
        raise BenchError(
            f"{table.machine.iloc[0]} makes {count:,} segments; the limit is {MAX_CLIPS:,}."
            " Give a longer --segment, or split the recordings over several folders."
        )
    cut = table.assign(excerpt=list(map(_segments, table.excerpt, lengths)))
    cut = cut.explode("excerpt", ignore_index=True)
    return cut.assign(start=[excerpt.start for excerpt in cut.excerpt] / cut.rate)


def _segments(whole: Excerpt, length: int) -> list[Excerpt]:
    """Nothing is left unheard, and no segment is a stub: a remainder of up to a tenth joins the
    last segment, and a longer one gets a full segment that overlaps the one before."""
    starts = list(range(0, max(1, whole.stop - length + 1), length))
    if whole.stop - starts[-1] > 1.1 * length:
        starts.append(whole.stop - length)
    stops = [start + length for start in starts[:-1]] + [whole.stop]
    return [replace(whole, start=a, stop=b) for a, b in zip(starts, stops, strict=True)]


def _recordings(root: Path) -> list[Path]:
    found, unread = [], []
    for folder, subfolders, names in os.walk(root, followlinks=True):
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__MACOSX"))]
        shown = [name for name in names if not name.startswith(".")]
        found += [Path(folder, name) for name in shown if name.lower().endswith(EXTENSIONS)]
        unread += [name for name in shown if name.lower().endswith(_OTHER_AUDIO)]
        if len(found) > MAX_CLIPS:
            raise BenchError(f"{root} has more than {MAX_CLIPS:,} recordings. Split it up.")
    if unread:
        note(f"Left out of {root}, since only WAV and FLAC are read: {some(unread)}.")
    return sorted(found, key=Path.as_posix)
