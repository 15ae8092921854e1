"""Where each job stands: done, in Slurm's queue, failed, or still to do."""

import json
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from bench.common.errors import BenchError
from bench.common.files import write
from bench.running.plan import Job
from bench.running.store import why_run

DONE, FAILED, QUEUED, TO_DO = "done", "failed", "queued", "to do"


class Status(NamedTuple):
    job: Job
    state: str
    detail: str  # the run's folder, the log, or why the job has to be done


def statuses(jobs: list[Job]) -> list[Status]:
    attempts = [_last_attempt(job) for job in jobs]
    queue = _slurm_queue() if any("slurm" in attempt for attempt in attempts) else {}
    found = []
    for job, attempt in zip(jobs, attempts, strict=True):
        reason = why_run(job)
        if attempt and (state := queue.get(attempt.get("slurm", ""))):
            found.append(Status(job, QUEUED, f"Slurm job {attempt['slurm']}, {state.lower()}"))
        elif reason is None:
            found.append(Status(job, DONE, str(job.folder)))
        elif attempt:
            found.append(Status(job, FAILED, attempt["log"]))
        else:
            found.append(Status(job, TO_DO, reason))
    return found


def record_submission(job: Job, slurm: str, log: Path) -> None:
    write(_ticket(job), json.dumps({"slurm": slurm, "log": str(log)}))


def record_failure(job: Job, message: str) -> None:
    log = _ticket(job).with_suffix(".log")
    with suppress(OSError):  # the failure may be a full disk
        write(log, message + "\n")
        write(_ticket(job), json.dumps({"log": str(log)}))


def record_success(job: Job) -> None:
    for path in (_ticket(job), _ticket(job).with_suffix(".log")):
        path.unlink(missing_ok=True)


def _ticket(job: Job) -> Path:
    return job.folder.parent / ".attempts" / f"{job.key}.json"


def _last_attempt(job: Job) -> dict[str, Any]:
    return json.loads(_ticket(job).read_bytes()) if _ticket(job).is_file() else {}


def _slurm_queue() -> dict[str, str]:
    """Each waiting or running task's state. squeue, unlike sacct, needs no accounting database."""
    if not shutil.which("squeue"):
        return {}
    command = ["squeue", "--noheader", "--array", "--me", "--format=%i %T"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise BenchError(f"squeue could not say what is queued: {answer.stderr.strip()}")
    return dict(line.split() for line in answer.stdout.splitlines())
