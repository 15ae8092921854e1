import os
import sys

import numpy as np
import pytest
import soundfile

from bench import BenchError
from bench.data.audio import Excerpt, probe
from tests.data.folders import write_clip


def whole(path, rate=16_000, downmix=False):
    (found,) = probe([path])
    assert found.problem is None
    return Excerpt(path, found.digest, 0, found.frames, rate, downmix)


@pytest.mark.parametrize(
    ("name", "subtype"),
    [("a.wav", "PCM_16"), ("a.wav", "PCM_24"), ("a.wav", "PCM_32"), ("é 1.flac", "PCM_24")],
)
def test_every_depth_gives_the_same_samples(tmp_path, name, subtype):
    samples = write_clip(tmp_path / name, subtype=subtype)
    read = whole(tmp_path / name).read()
    assert read.dtype == np.float32
    np.testing.assert_array_equal(read, samples[:, 0])


def test_stereo_gives_the_first_channel_or_the_mean(tmp_path):
    samples = write_clip(tmp_path / "a.wav", channels=2)
    first, mean = (whole(tmp_path / "a.wav", downmix=downmix) for downmix in (False, True))
    np.testing.assert_array_equal(first.read(), samples[:, 0])
    np.testing.assert_array_equal(mean.read(), samples.mean(axis=1))
    assert first.key != mean.key


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_an_excerpt_is_that_stretch(tmp_path, name):
    samples = write_clip(tmp_path / name, frames=20_000)
    excerpt = Excerpt(tmp_path / name, "", 9_000, 9_500, 16_000, False)
    np.testing.assert_array_equal(excerpt.read(), samples[9_000:9_500, 0])


@pytest.mark.parametrize("rate", [8_000, 44_100, 48_000])
def test_a_tone_survives_resampling(tmp_path, rate):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    soundfile.write(tmp_path / "a.wav", tone(rate), rate)
    read = whole(tmp_path / "a.wav").read()
    np.testing.assert_allclose(read[100:-100], tone(16_000)[100:-100], atol=2e-3)


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
@pytest.mark.parametrize("kept", [0, 3, 20, 44, 100, 9_000, -10])
def test_a_file_cut_anywhere_is_refused(tmp_path, name, subtype, kept):
    write_clip(path := tmp_path / name, frames=20_000, subtype=subtype)
    path.write_bytes(path.read_bytes()[:kept])
    assert probe([path])[0].problem.startswith("is cut off" if kept else "is empty")


def test_what_holds_no_audio_is_refused(tmp_path):
    write_clip(tmp_path / "header.wav", frames=0)
    (tmp_path / "page.wav").write_text("<html>404</html>")
    (tmp_path / "folder.wav").mkdir()
    (tmp_path / "link.wav").symlink_to("gone")
    assert all(found.problem for found in probe(list(tmp_path.iterdir())))


def test_a_streamed_wav_without_its_length_is_whole(tmp_path):
    samples = write_clip(path := tmp_path / "a.wav")
    content, unknown = path.read_bytes(), b"\xff" * 4
    path.write_bytes(content[:4] + unknown + content[8:40] + unknown + content[44:])
    np.testing.assert_array_equal(whole(path).read(), samples[:, 0])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_name_that_is_not_utf8(tmp_path):
    samples = write_clip(tmp_path / "a.wav")
    path = (tmp_path / "a.wav").rename(tmp_path / os.fsdecode(b"caf\xe9.wav"))
    np.testing.assert_array_equal(whole(path).read(), samples[:, 0])


def test_samples_that_are_not_finite_are_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", [0.0, np.inf], 16_000, "FLOAT")
    with pytest.raises(BenchError, match=r"a\.wav has samples that are not finite"):
        whole(tmp_path / "a.wav").read()


def test_the_key_follows_the_content_and_not_the_path(tmp_path):
    for name, seed in (("a.wav", 0), ("b.wav", 0), ("c.wav", 1)):
        write_clip(tmp_path / name, seed)
    a, b, c = (whole(path).key for path in sorted(tmp_path.iterdir()))
    assert a == b != c
