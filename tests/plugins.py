"""Plugin files for tests."""

import textwrap

CENTROID = '''
import torch
from bench import Clips, System


class Centroid(System):
    """Distance from the mean spectrum of the normal clips."""

    name = "centroid"
    bands: int = 128  # --set bands=64

    def fit(self, train: Clips) -> None:
        self.centre = self.spectra(train).mean(dim=0)

    def score(self, test: Clips) -> torch.Tensor:
        return (self.spectra(test) - self.centre).norm(dim=1)

    def spectra(self, clips: Clips) -> torch.Tensor:
        return torch.stack([mel.mean(dim=0) for mel in clips.log_mel(bands=self.bands)])
'''


def centroid(folder, name="centroid", body="", head=""):
    """Writes the centroid plugin. `body` is added to its class, and overrides what is there."""
    text = CENTROID.replace('"centroid"', repr(name))
    added = textwrap.indent(textwrap.dedent(body), "    ")
    path = folder / f"{name}.py"
    path.write_text(f"{textwrap.dedent(head)}\n{text}\n{added}")
    return path


def scores_in(folder):
    """The bytes of every file of scores under a folder, but for runs that were set aside."""
    files = folder.glob("*/*/seed-*/*score*.csv")
    found = {str(path.relative_to(folder)): path.read_bytes() for path in files}
    assert found
    return found
