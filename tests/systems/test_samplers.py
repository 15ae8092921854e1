from itertools import islice

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from systems.parts.samplers import episode, shuffled, steps_per_epoch, training_share, with_quotas

quickly = settings(derandomize=True, max_examples=60, deadline=None)


@quickly
@given(st.integers(2, 50), st.integers(2, 20))
def test_an_epoch_has_every_row_once_and_no_batch_of_one(count, size):
    stream = shuffled(np.random.default_rng(0), count, size)
    for _ in range(2):
        epoch = list(islice(stream, steps_per_epoch(count, size)))
        rows = np.concatenate(epoch)
        assert len(set(rows)) == len(rows) == count - (count % size == 1)
        assert all(len(batch) == size for batch in epoch[:-1])


def test_the_baselines_steps_and_shares():
    assert steps_per_epoch(len(training_share(372_000, seed=0)), 256) == 1308
    assert training_share(20).tolist() == list(range(18))
    assert training_share(1000, seed=0).max() > 900


def test_every_batch_has_two_target_clips():
    source, target = np.arange(990), np.arange(990, 1000)
    batches = np.array(
        list(islice(with_quotas(np.random.default_rng(0), 128, source, (target, 2)), 55))
    )
    assert batches.shape == (55, 128)
    assert ((batches >= 990).sum(axis=1) == 2).all()
    assert np.bincount(batches.ravel()).tolist() == [7] * 990 + [11] * 10


def test_a_machine_without_target_clips_fills_its_batches():
    batch = next(with_quotas(np.random.default_rng(0), 16, np.arange(5), (np.arange(0), 2)))
    assert len(batch) == 16


@quickly
@given(st.lists(st.integers(2, 12), min_size=2, max_size=6), st.integers(0, 99))
def test_episodes_are_balanced_and_support_and_query_share_no_clip(sizes, seed):
    classes = [100 * number + np.arange(size) for number, size in enumerate(sizes)]
    support, query = episode(np.random.default_rng(seed), classes, 3, 3, 5)
    ways = min(3, len(sizes))
    assert (support.shape, query.shape) == ((ways, 3), (ways, 5))
    assert not set(support.ravel()) & set(query.ravel())
    assert len(set(support[:, 0] // 100)) == ways
    for rows in np.hstack([support, query]):
        assert len(set(rows // 100)) == 1
        assert len(set(rows)) == min(8, sizes[rows[0] // 100])
