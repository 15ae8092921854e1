"""Progress on stderr: bars in a terminal, and a line now and then in a log."""

import threading
import time
from datetime import timedelta
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from bench.common.messages import note
from bench.running.events import Event, Failed, Step

FIRST_LINE, NEXT_LINE = 5, 120  # seconds into an activity; seconds between lines about it


class Display:
    """Takes the workers' events, shows them, and keeps the failures."""

    def __init__(self, jobs: int) -> None:
        console = Console(stderr=True)
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.completed:,}/{task.total:,}"),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
            speed_estimate_period=3600,
            disable=not console.is_terminal,
        )
        self.overall = self.bars.add_task("All runs", total=jobs)
        self.active: dict[str, tuple[TaskID, str, float]] = {}  # bar, activity, time of next line
        self.failures: dict[str, str] = {}
        self.lock = threading.Lock()

    def __enter__(self) -> "Display":
        self.bars.start()
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        if not self.bars.disable:
            self.bars.stop()

    def __call__(self, event: Event) -> None:
        with self.lock:
            if isinstance(event, Step) and event.done < event.total:
                return self._step(event)
            if event.job in self.active:
                self.bars.remove_task(self.active.pop(event.job)[0])
            if not isinstance(event, Step):
                self._ended(event)
        return None

    def _step(self, step: Step) -> None:
        name, now = f"{step.job}: {step.activity}", time.monotonic()
        if step.job not in self.active:
            bar = self.bars.add_task(name, total=step.total, completed=step.done)
            self.active[step.job] = (bar, step.activity, now + FIRST_LINE)
        bar, _, due = self.active[step.job]
        self.bars.update(bar, description=name, total=step.total, completed=step.done)
        left = next(task.time_remaining for task in self.bars.tasks if task.id == bar)
        if self.bars.disable and now > due and left:
            note(f"{name}, step {step.done:,} of {step.total:,}, {timedelta(seconds=left)} left")
            self.active[step.job] = (bar, step.activity, now + NEXT_LINE)

    def _ended(self, event: Event) -> None:
        self.bars.advance(self.overall)
        if isinstance(event, Failed):
            self.failures[event.job] = event.message
        overall = self.bars.tasks[0]
        outcome = "failed" if isinstance(event, Failed) else "done"
        if self.bars.disable or isinstance(event, Failed):
            note(f"[{overall.completed}/{overall.total}] {event.job}: {outcome}")
