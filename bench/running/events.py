"""What a worker tells the command about its jobs."""

from typing import NamedTuple


class Step(NamedTuple):
    job: str
    activity: str
    done: int
    total: int


class Finished(NamedTuple):
    job: str


class Failed(NamedTuple):
    job: str
    message: str


Event = Step | Finished | Failed
