import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bench import Windows, windows


def test_windows_are_views_in_frame_major_order():
    frames = torch.arange(40.0).reshape(10, 4)
    stacked = windows(frames, 5).flatten(1)
    assert stacked.data_ptr() == frames.data_ptr()
    assert stacked.tolist() == [list(range(4 * t, 4 * t + 20)) for t in range(6)]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.integers(1, 8), st.integers(1, 4))
def test_a_bank_has_each_clips_windows_and_none_across_clips(sizes, length, hop):
    clips = [100 * n + torch.arange(size)[:, None] for n, size in enumerate(sizes)]
    bank = Windows(iter(clips), np.array(sizes), length, hop)
    expected = [
        [100 * n + (start + t) % size for t in range(length)]
        for n, size in enumerate(sizes)
        for start in range(0, max(size - length, 0) + 1, hop)
    ]
    assert bank.take(torch.tensor(bank.starts))[..., 0].tolist() == expected
    assert bank.clip.tolist() == [window[0] // 100 for window in expected]
    drawn = bank.spread(np.arange(len(sizes)), 3, np.random.default_rng(0))
    assert all(set(row) <= set(bank.starts[bank.clip == n]) for n, row in enumerate(drawn))
