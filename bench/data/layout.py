"""Where a task's machine folders and clips are, under whatever folder the user names."""

import json
from collections.abc import Iterator
from pathlib import Path

from bench.common.errors import BenchError
from bench.common.files import visible
from bench.data.audio import EXTENSIONS
from bench.data.editions import Task
from bench.data.names import parse_name

# In each simulated machine's folder: {"task": ..., "seed": ..., "train": count, "test": count}.
SIMULATED = "simulated.json"


def subfolder(folder: Path, name: str) -> Path | None:
    """The folder's child of that name, in any letter case."""
    named = (entry for entry in visible(folder) if entry.name.lower() == name.lower())
    return next(filter(Path.is_dir, named), None)


def audio_files(folder: Path | None) -> list[Path]:
    return [] if folder is None else [f for f in visible(folder) if f.suffix.lower() in EXTENSIONS]


def simulation_of(machine_folder: Path) -> dict | None:
    marker = machine_folder / SIMULATED
    return json.loads(marker.read_bytes()) if marker.is_file() else None


def parents(data: Path, task: Task) -> Iterator[Path]:
    """The folders that may hold the task's machine folders, the most specific first."""
    if not data.is_dir():
        raise BenchError(f"--data {data} is not a folder. Give the one with the machine folders.")
    year, role = f"dcase{task.year}t2", f"{task.role}_data"
    for above in (f"data/{year}", year, ""):
        for below in (f"{role}/raw", role, "raw", ""):
            if (parent := data / above / below).is_dir():
                yield parent


def machine_folders(data: Path, task: Task) -> dict[str, Path]:
    """The task's machines that have clips under `data`, in the edition's order."""
    names = {machine.lower(): machine for machine in task.machines}
    candidates = [folder for parent in parents(data, task) for folder in visible(parent)]
    found: dict[str, Path] = {}
    for folder in [*candidates, data.absolute()]:
        machine = names.get(folder.name.lower())
        if machine and machine not in found and folder.is_dir() and _belongs(folder, task):
            found[machine] = folder
    return {machine: found[machine] for machine in task.machines if machine in found}


def _belongs(folder: Path, task: Task) -> bool:
    """Dev and eval machines of 2021 and 2022 have the same names; their sections differ."""
    files = (f for part in ("train", *task.test_folders) for f in audio_files(subfolder(folder, part)))
    return any((name := parse_name(f.name)) and name.section in task.sections for f in files)
