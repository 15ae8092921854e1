"""Our own runs, for the commands that must be sure of them: ensembles, boards and submissions."""

import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path

from bench.common.errors import BenchError, some
from bench.common.files import write
from bench.common.messages import note
from bench.evaluation.discovery import Found
from bench.evaluation.records import (
    RECORD,
    Record,
    altered_files,
    read_record,
    set_aside,
    write_record,
)


def verified(found: Found, only: str = "") -> Record:
    """The folder's record, if its files (those whose names start with `only`) are as written."""
    if not found.record:
        raise BenchError(
            f"{found.folder} has no {RECORD}, so how its scores were made is unknown. "
            "Give a folder that `dcase-bench run` wrote."
        )
    entries = found.record.machines.values()
    changed = [name for entry in entries for name in altered_files(found.folder, entry)]
    if changed := [name for name in changed if name.startswith(only)]:
        raise BenchError(
            f"In {found.folder}, these files are missing or not as the run wrote them: "
            f"{some(changed, 3)}. Restore them, or run the system again."
        )
    return found.record


def store(folder: Path, record: Record, files: Mapping[str, bytes]) -> None:
    """Put a whole run in its place at once. A different run that is there is set aside."""
    if folder.exists() and _holds(folder, record, files):
        return
    staged = folder.with_name(f".{uuid.uuid4().hex}.part")
    try:
        for name, content in files.items():
            write(staged / name, content)
        write_record(staged, record)
        if folder.exists():
            note(f"A different run was in {folder}; it is now in {set_aside(folder)}")
        staged.rename(folder)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _holds(folder: Path, record: Record, files: Mapping[str, bytes]) -> bool:
    try:
        same = all((folder / name).read_bytes() == content for name, content in files.items())
        return same and read_record(folder) == record
    except (OSError, BenchError):
        return False
