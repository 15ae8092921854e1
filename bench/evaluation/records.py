"""A run's folder: the names of its files, and the JSON record of how its scores were made."""

import json
import os
import re
import time
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from bench.common.errors import BenchError
from bench.common.files import digest, file_digest, write

FORMAT = 1
RECORD = "record.json"
LONGEST_NAME = 100  # of a variant's folder; file systems stop at 255 bytes, Windows paths at 260


@dataclass(frozen=True)
class MachineRecord:
    """How one machine type's scores were made."""

    data: str  # fingerprint of its clips
    threshold: float
    false_alarm_rate: float
    files: dict[str, str] = field(default_factory=dict)  # name: digest
    other_data: str | None = None  # fingerprint of the other training clips that the system uses
    subset: bool = False  # some of the task's training or test clips were not on disk
    missing_others: list[str] = field(default_factory=list)  # machines to pretrain on, not on disk
    tuned: bool = False  # labelled test clips of this very task guided the system
    notes: list[str] = field(default_factory=list)
    parameters: int | None = None
    seconds: float = 0.0  # from a cold cache: a reused stage counts with what it once took
    stages: dict[str, float] = field(default_factory=dict)  # key: its part of `seconds`
    peak_memory_mb: float | None = None
    hardware: str = ""
    threads: int | None = None
    precision: str = "float32"
    versions: dict[str, str] = field(default_factory=dict)
    late_imports: dict[str, str] = field(default_factory=dict)  # modules found only by running
    archives: list[dict[str, Any]] = field(default_factory=list)  # what `data download` unpacked


@dataclass(frozen=True)
class Record:
    """One system, with one seed, on one task."""

    system: str  # with its changed settings: "ae-mse:epochs=10"
    task: str
    seed: int
    preset: str = "paper"
    settings: dict[str, Any] = field(default_factory=dict)
    source: str = ""  # digest of the code
    inputs: dict[str, str] = field(default_factory=dict)  # setting: digest of the file it names
    weights: dict[str, str] = field(default_factory=dict)  # pretrained model: revision
    simulated: bool = False
    transductive: bool = False  # a clip's score depends on the other test clips
    ensemble: dict[str, Any] | None = None  # members and their weights
    machines: dict[str, MachineRecord] = field(default_factory=dict)
    format: int = FORMAT

    @property
    def seconds(self) -> float:
        """Compute time over all machines; a stage that they share counts once."""
        return total_seconds(list(self.machines.values()))


def total_seconds(entries: list[MachineRecord]) -> float:
    stages = {key: seconds for entry in entries for key, seconds in entry.stages.items()}
    return sum(e.seconds - sum(e.stages.values()) for e in entries) + sum(stages.values())


def file_name(text: str, portable: bool = True) -> str:
    """Any text as the name of a file or folder. A portable name is also valid on Windows."""
    name = quote(text, safe="=,@+" if portable else ":=,@+", errors="surrogateescape")
    name = re.sub(r"^\.|\.$", "%2E", name)  # neither hidden nor "..", and Windows drops a last dot
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 13]}~{digest(text)[:12]}"


def variant_name(record: Record, portable: bool) -> str:
    """Presets other than `paper` get a folder each, so that none overwrites another."""
    budget = "" if record.preset == "paper" else f"@{file_name(record.preset)}"
    return file_name(record.system, portable) + budget


def run_folder(out: str | Path, record: Record) -> Path:
    """OUT/<task>/<variant>/seed-<n>."""
    return Path(out) / record.task / variant_name(record, os.name == "nt") / f"seed-{record.seed}"


def set_aside(folder: Path) -> Path:
    """Move a run that another is about to replace to `.earlier/`, where no command looks."""
    earlier = folder.parent / ".earlier"
    earlier.mkdir(exist_ok=True)
    stamp = time.strftime("%Y%m%d-%H%M%S")
    return folder.rename(earlier / f"{folder.name}-{stamp}-{uuid.uuid4().hex[:6]}")


def score_file(kind: str, machine: str, section: str, domain: str | None = None) -> str:
    """The official name of an `anomaly_score`, `decision_result` or `ground_truth` file."""
    return f"{kind}_{machine}_section_{section}_{f'{domain}_' if domain else ''}test.csv"


def training_file(machine: str) -> str:
    """The training clips' scores. It has a header: clip, section, domain, score."""
    return f"training_scores_{machine}.csv"


def read_record(folder: Path) -> Record | None:
    """The folder's record; None if the scores in it are not ours."""
    path = folder / RECORD
    if not path.is_file():
        return None
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > FORMAT:
            raise BenchError(f"{path} is from a newer dcase-bench. Upgrade to read it.")
        machines = {name: MachineRecord(**entry) for name, entry in fields["machines"].items()}
        return Record(**fields | {"machines": machines})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise BenchError(f"{path} is damaged ({error!r}). Run the system again.") from None


def write_record(folder: Path, record: Record) -> None:
    write(folder / RECORD, json.dumps(asdict(record), indent=1) + "\n")


def altered_files(folder: Path, entry: MachineRecord) -> list[str]:
    """The machine's files that are missing, or are not as the run wrote them."""
    return [
        name
        for name, digest in entry.files.items()
        if not (folder / name).is_file() or file_digest(folder / name) != digest
    ]
