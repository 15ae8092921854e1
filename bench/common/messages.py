"""Notes for the user. They go to stderr, since stdout is for results."""

import sys


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
