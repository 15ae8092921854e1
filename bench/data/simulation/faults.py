"""What goes wrong with a machine.

A fault adds a sound of its own, and disturbs what tells one unit or condition from another: play
and cracks damp and lower the usual resonances and wake the housing's other ones, and friction slows
the shaft.
"""

from dataclasses import dataclass

from bench.data.simulation import sources


@dataclass(frozen=True)
class Fault:
    """A kind of fault at full severity."""

    name: str
    source: sources.Source
    band: tuple[float, float]  # Hz; where in this its sound lies differs from clip to clip
    loudness: float  # amplitude, against the machine's own
    damping: float  # share of each resonance's gain, in dB, that is lost
    softening: float  # share by which the resonances fall in frequency
    drag: float  # share of the speed that is lost


FAULTS = (
    Fault("pitted bearing", sources.ticking, (2500, 6000), 0.6, 0.9, 0.02, 0.02),
    Fault("loose part", sources.rattle, (400, 1800), 0.6, 1.0, 0.05, 0.01),
    Fault("dry friction", sources.friction, (1200, 4500), 0.6, 0.9, 0.02, 0.06),
    Fault("cracked housing", sources.flow, (3000, 7000), 0.6, 1.0, 0.08, 0.01),
)

# Severity runs from 0 up to these. Sound machines wear too, and the first signs of a fault are no
# worse, so no detector is perfect.
WEAR = 0.2
DAMAGE = 1.0
