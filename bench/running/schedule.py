"""Spreading jobs over cores and GPUs."""

from collections.abc import Callable
from math import ceil

from bench.running import hardware
from bench.running.events import Event
from bench.running.plan import Job, import_plugins, sharing
from bench.running.work import work
from bench.running.workers import in_workers

TOGETHER = 40  # machine-and-seed pairs that one GPU takes at once


def execute(
    jobs: list[Job],
    device: str | None,
    workers: int | None,
    threads: int | None,
    tell: Callable[[Event], None],
) -> None:
    devices = hardware.devices(device)
    import_plugins(jobs)
    for pooled in (False, True):
        if phase := [job for job in jobs if (job.others is not None) == pooled]:
            _spread(phase, devices, workers, threads, tell)


def _spread(
    jobs: list[Job],
    devices: list[str],
    workers: int | None,
    threads: int | None,
    tell: Callable[[Event], None],
) -> None:
    units = sharing(jobs)
    if workers and workers > len(units):
        units = [[job] for job in jobs]
    count = min(workers or _as_many_as_fit(jobs, devices, threads), len(units))
    threads = threads or max(1, hardware.cores() // count)
    if devices != ["cpu"] and count <= len(devices):  # small networks are then trained together
        shares = count * ceil(len(units) / (count * TOGETHER))
        units = [[job for unit in units[first::shares] for job in unit] for first in range(shares)]
    if count > 1:
        in_workers(units, [devices[n % len(devices)] for n in range(count)], threads, tell)
    else:
        for unit in units:
            work(unit, devices[0], threads, tell)


def _as_many_as_fit(jobs: list[Job], devices: list[str], threads: int | None) -> int:
    if any(job.in_memory for job in jobs):
        return 1
    places = hardware.cores() // (threads or 1) if devices == ["cpu"] else len(devices)
    return max(1, min(places, int(hardware.free_memory_gb() / max(job.memory_gb for job in jobs))))
