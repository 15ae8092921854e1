"""The one exception that stands for a user's mistake, and the wording of such messages."""

import difflib
from collections.abc import Collection, Iterable


class BenchError(Exception):
    """Bad input. The message names the cause and the way out; the command shows nothing else."""


def choose(kind: str, given: str, known: Collection[str]) -> str:
    """The known name that `given` spells, in any letter case; or an error with the nearest one."""
    if given in known:
        return given
    folded = {name.lower(): name for name in known}
    if given.strip().lower() in folded:
        return folded[given.strip().lower()]
    near = difflib.get_close_matches(given.lower(), folded, n=1)
    hint = f" Did you mean {folded[near[0]]!r}?" if near else ""
    choices = f"Choose from: {', '.join(known)}." if known else "There are none."
    raise BenchError(f"Unknown {kind} {given!r}.{hint} {choices}")


def some(items: Iterable[object], limit: int = 5) -> str:
    """A list for a message: 'a, b, c and 7 more'."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
