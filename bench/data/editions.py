"""The editions of the challenge as data: machines, sections, clip counts and metric rule.

A new edition is a row of EDITIONS here and a row of RELEASES in `archives.py`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum

from bench.common.errors import choose

SAMPLE_RATE = 16_000
DOMAINS = ("source", "target")


class Rule(Enum):
    """Which test clips of a section each metric is computed on."""

    WITHIN_DOMAIN = "AUC and pAUC per domain, each on that domain's clips alone"
    ACROSS_DOMAINS = "AUC per domain against the anomalies of both domains; pAUC on all clips"
    NO_DOMAINS = "AUC and pAUC on all recordings"


# Test clips of a section: source normal, source anomalous, target normal, target anomalous.
Counts = tuple[int, int, int, int]


@dataclass(frozen=True, eq=False)
class Edition:
    year: int
    dev_machines: tuple[str, ...]
    eval_machines: tuple[str, ...]
    dev_sections: tuple[str, ...] = ("00",)
    eval_sections: tuple[str, ...] = ("00",)
    rule: Rule = Rule.ACROSS_DOMAINS
    train_clips: tuple[int, int] = (990, 10)  # per section: source, target
    test_clips: Counts = (50, 50, 50, 50)
    # Where the release departs from those counts, by machine and section.
    odd_train: dict[tuple[str, str], tuple[int, int]] = field(default_factory=dict)
    odd_test: dict[tuple[str, str], Counts] = field(default_factory=dict)
    hides_attributes: bool = False
    hidden_attributes: tuple[str, ...] = ()  # the machines, as far as they are known
    supplemental_clips: int = 0
    channels: int = 1
    deep_audio: tuple[str, ...] = ()  # machines with 24 bits a sample, not 16
    attribute_files: bool = True  # attributes_SS.csv
    ground_truth: tuple[str, ...] = ("data", "domain", "attributes")  # the ground_truth_* folders


_MACHINES_2021 = ("ToyCar", "ToyTrain", "fan", "gearbox", "pump", "slider", "valve")
_MACHINES_2022 = ("ToyCar", "ToyTrain", "bearing", "fan", "gearbox", "slider", "valve")

# fmt: off
EDITIONS = (
    Edition(
        2021, _MACHINES_2021, _MACHINES_2021, ("00", "01", "02"), ("03", "04", "05"),
        rule=Rule.WITHIN_DOMAIN, train_clips=(1000, 3), test_clips=(100, 100, 100, 100),
        attribute_files=False, ground_truth=("data",),
        odd_train={
            ("gearbox", "00"): (1001, 3), ("gearbox", "01"): (1008, 3),
            ("gearbox", "02"): (1008, 3), ("gearbox", "03"): (1005, 3),
            ("gearbox", "04"): (1092, 3), ("gearbox", "05"): (1008, 3),
        },
        odd_test={
            ("gearbox", "00"): (195, 105, 96, 108), ("gearbox", "01"): (108, 108, 108, 108),
            ("gearbox", "02"): (108, 138, 105, 120), ("gearbox", "03"): (130, 104, 104, 182),
            ("gearbox", "04"): (144, 108, 104, 130), ("gearbox", "05"): (108, 102, 110, 102),
            ("slider", "01"): (100, 100, 98, 100), ("slider", "02"): (110, 102, 102, 102),
            ("slider", "05"): (103, 101, 103, 100),
        },
    ),
    Edition(
        2022, _MACHINES_2022, _MACHINES_2022, ("00", "01", "02"), ("03", "04", "05"),
        odd_train={("bearing", "01"): (990, 9)},
        # Its ground_truth_attributes contradict the labels of ToyCar and ToyTrain.
        ground_truth=("data", "domain"),
    ),
    Edition(
        2023, _MACHINES_2022,
        ("ToyDrone", "ToyNscale", "ToyTank", "Vacuum", "bandsaw", "grinder", "shaker"),
        odd_test={
            ("bandsaw", "00"): (67, 40, 60, 33), ("grinder", "00"): (107, 27, 36, 30),
            ("shaker", "00"): (49, 53, 52, 46),
        },
    ),
    Edition(
        2024, _MACHINES_2022,
        ("3DPrinter", "AirCompressor", "BrushlessMotor", "HairDryer", "HoveringDrone",
         "RoboticArm", "Scanner", "ToothBrush", "ToyCircuit"),
        hides_attributes=True,
        hidden_attributes=("ToyTrain", "gearbox", "slider", "AirCompressor", "BrushlessMotor",
                           "HoveringDrone", "ToothBrush"),
    ),
    Edition(
        2025, _MACHINES_2022,
        ("AutoTrash", "BandSealer", "CoffeeGrinder", "HomeCamera", "Polisher", "ScrewFeeder",
         "ToyPet", "ToyRCCar"),
        hides_attributes=True,
        hidden_attributes=("ToyTrain", "bearing", "slider", "AutoTrash", "Polisher",
                           "ScrewFeeder", "ToyPet"),
        supplemental_clips=100, deep_audio=("BandSealer",),
    ),
    Edition(
        2026, ("ToyCar", "ToyCarEmu", "bearingEmu", "fan", "gearboxEmu", "sliderEmu", "valveEmu"),
        ("BlowerDustCollector", "Sander", "SewingMachine", "ToothBrush", "ToyDrone"),
        hides_attributes=True, channels=2,
    ),
)
# fmt: on


@dataclass(frozen=True)
class Task:
    """The dev or the eval half of an edition, or `custom`: one's own machines, in one section."""

    name: str
    year: int | None = None
    role: str = "custom"  # or "dev", "eval"
    machines: tuple[str, ...] = ()
    sections: tuple[str, ...] = ("00",)
    rule: Rule = Rule.NO_DOMAINS

    @property
    def custom(self) -> bool:
        return self.year is None

    @property
    def edition(self) -> Edition:
        return next(edition for edition in EDITIONS if edition.year == self.year)

    @property
    def domain_given(self) -> bool:
        """Whether a system is told each test clip's domain; score files are then per domain."""
        return self.rule is Rule.WITHIN_DOMAIN

    @property
    def test_folders(self) -> tuple[str, ...]:
        return ("source_test", "target_test") if self.domain_given else ("test",)

    def sibling(self, role: str) -> "Task":
        """The dev or the eval task of the same edition."""
        return self if self.custom else TASKS[f"{self.year}-{role}"]

    def chosen(self, machines: Iterable[str]) -> list[str]:
        """The machines that a user names, in the edition's order and spelling; by default all."""
        names = [machines] if isinstance(machines, str) else machines
        named = {choose(f"{self.name} machine", name, self.machines) for name in names}
        return [machine for machine in self.machines if machine in named or not named]

    def train_counts(self, machine: str, section: str) -> tuple[int, int]:
        return self.edition.odd_train.get((machine, section), self.edition.train_clips)

    def test_counts(self, machine: str, section: str) -> Counts:
        return self.edition.odd_test.get((machine, section), self.edition.test_clips)


TASKS = {
    f"{e.year}-{role}": Task(f"{e.year}-{role}", e.year, role, machines, sections, e.rule)
    for e in EDITIONS
    for role, machines, sections in (
        ("dev", e.dev_machines, e.dev_sections),
        ("eval", e.eval_machines, e.eval_sections),
    )
} | {"custom": Task("custom")}


def get_task(name: str | Task) -> Task:
    return name if isinstance(name, Task) else TASKS[choose("task", name, TASKS)]
