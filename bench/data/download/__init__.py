"""Getting a task's official recordings and labels.

`transfer` speaks HTTP, `zenodo` and `labels` know the two hosts, `unpacking` opens archives, and
`machines` brings each machine into the data folder.
"""

from bench.data.download.machines import download

__all__ = ["download"]
