"""A small, seeded stand-in for a task's recordings, in the edition's own layout and names.

`plan` lists the clips and `conditions` their attributes; `machines`, `sources` and `faults` are the
physics, which `sound` turns into samples; `writing` puts them on disk.
"""

from bench.data.simulation.writing import simulate

__all__ = ["simulate"]
