"""What an official clip's file name says: section, domain, split, label and attributes."""

import re
from functools import lru_cache
from typing import NamedTuple

# Eval test clips carry only section and number (2021: and domain); 2024 RoboticArm's labelled
# names lack the split; supplemental clips say "machine" or "noise". No suffix has a space: that is
# a file manager's copy, "… (1).wav".
_NAME = re.compile(
    r"section_(?P<section>\d+)(?:_(?:machine|noise))?(?:_(?P<domain>source|target))?"
    r"(?:_(?P<split>train|test))?(?:_(?P<label>normal|anomaly))?"
    r"_\d+(?:_(?P<suffix>\S*?))?(?:\.wav|\.flac)?",
    re.IGNORECASE,
)

# Suffixes that are not key_value pairs: all of 2021's, and two of 2024's.
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        r"(?P<model>[A-Z]\d+)Spd(?P<speed>\d+V?)Mic(?P<mic>\d+)",
        r"streng(?:th|ht)_(?P<strength>\d+)_(?P<condition>.+)",
        r"(?P<weight>\d+)_g_(?P<arm_length>\d+)_mm_(?P<voltage>\d+)_mV_none",
        r"serial_no_(?P<serial>\d+)_(?P<fluid>.+)",
        r"vel(?P<velocity>\d+)_dis(?P<displacement>\d+)_accl(?P<acceleration>\d+)(?:_none)?",
        r"(?P<type>[a-z_]+?)_none",
        r"pattern_(?P<pattern>\d+)_(?P<pump>[a-z]+)_pump(?:_(?P<valves>comb))?",
        r"weight(?P<weight>\d+)_Bckg(?P<background>\w)",
        r"spd(?P<spd>\d+)_Bckg(?P<background>\w)",
    )
]
_PAIR = r"(mic_pos|[A-Za-z][A-Za-z0-9-]*)_([^_]+)"


class Name(NamedTuple):
    section: str  # two digits
    domain: str | None
    split: str | None
    label: int | None  # 1 is anomalous
    suffix: str  # the attributes as written


def parse_name(name: str) -> Name | None:
    """The parts of a clip's name, with or without its extension; None if it is no such name."""
    found = _NAME.fullmatch(name)
    if not found:
        return None
    section, domain, split, label, suffix = found.groups()
    return Name(
        f"{int(section):02d}",
        domain and domain.lower(),
        split and split.lower(),
        int(label.lower() == "anomaly") if label else None,
        suffix or "",
    )


def parse_attributes(suffix: str) -> dict[str, str]:
    """A name's suffix as attributes. One of unknown form is the single attribute `opaque`."""
    return dict(_attribute_pairs(suffix.strip("_")))


@lru_cache(maxsize=4096)
def _attribute_pairs(suffix: str) -> list[tuple[str, str]]:
    if suffix.lower() in ("", "noattribute"):
        return []
    if found := next(filter(None, (form.fullmatch(suffix) for form in _FORMS)), None):
        # The one optional part is "comb", which marks several valves at work together.
        return list(found.groupdict(default="single").items())
    if re.fullmatch(f"{_PAIR}(?:_{_PAIR})*", suffix):
        return re.findall(_PAIR, suffix)
    return [("opaque", suffix)]
