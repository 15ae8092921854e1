import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from sklearn.neighbors import LocalOutlierFactor

from systems.parts import inliers
from systems.parts.inliers import InlierModel, Inliers
from systems.parts.pooling import pool

RNG = np.random.default_rng(0)
TARGET = np.arange(105) >= 100
TRAIN = RNG.normal(size=(105, 4)) * np.where(TARGET, 3, 1)[:, None] + 12 * TARGET[:, None] + 1
TEST = RNG.normal(size=(20, 4)) * 5 + 5


def model(train=TRAIN, target=TARGET, **settings):
    return InlierModel(torch.tensor(train), target, Inliers(**{"metric": "euclidean"} | settings))


def scores(test=TEST, **settings):
    return model(**settings).score(torch.tensor(test)).numpy()


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_knn_is_the_mean_of_the_nearest_distances(metric):
    expected = np.sort(cdist(TEST, TRAIN, metric), axis=1)[:, :3].mean(axis=1)
    np.testing.assert_allclose(scores(metric=metric, neighbours=3), expected, atol=1e-9)


def test_density_divides_before_the_minimum():
    radius = np.sort(cdist(TRAIN, TRAIN), axis=1)[:, 1:5].mean(axis=1)
    np.testing.assert_allclose(scores(density=4), (cdist(TEST, TRAIN) / radius).min(axis=1))


def test_lof_and_gmm():
    expected = -LocalOutlierFactor(20, novelty=True).fit(TRAIN).score_samples(TEST)
    np.testing.assert_allclose(scores(inlier="lof"), expected)
    gaussian = multivariate_normal(TRAIN.mean(axis=0), np.cov(TRAIN.T, bias=True))
    np.testing.assert_allclose(
        scores(inlier="gmm", components=1), -gaussian.logpdf(TEST), rtol=1e-4
    )


@pytest.mark.parametrize("settings", [{}, {"density": 4}, {"neighbours": 2, "metric": "cosine"}])
def test_training_scores_are_those_of_a_model_without_that_clip(settings):
    expected = [
        scores(
            TRAIN[[row]], train=np.delete(TRAIN, row, 0), target=np.delete(TARGET, row), **settings
        )[0]
        for row in range(len(TRAIN))
    ]
    np.testing.assert_allclose(model(**settings).training_scores(), expected, atol=1e-7)


def test_a_gmm_does_not_flatter_its_training_clips():
    train, test = np.random.default_rng(1).normal(size=(2, 105, 40))
    fitted = model(train, inlier="gmm", components=1)
    assert fitted.training_scores().mean() > fitted.score(torch.tensor(test)).mean() - 1
    assert fitted.training_scores().mean() > fitted.score(torch.tensor(train)).mean() + 10


def test_per_domain_takes_the_lower_standardised_score():
    expected = []
    for own in (TRAIN[~TARGET], TRAIN[TARGET]):
        usual = np.sort(cdist(own, own), axis=1)[:, 1]
        expected.append((cdist(TEST, own).min(axis=1) - usual.mean()) / usual.std(ddof=1))
    np.testing.assert_allclose(scores(per_domain=True), np.min(expected, axis=0))


@pytest.mark.parametrize("inlier", ["lof", "gmm"])
def test_three_target_shots_are_scored_on_the_scale_of_their_training_scores(inlier):
    shots = TRAIN[100:103]
    usual = np.sort(cdist(shots, shots), axis=1)[:, 1]
    expected = (cdist(TRAIN[103:], shots).min(axis=1) - usual.mean()) / usual.std(ddof=1)
    how = {"train": TRAIN[:103], "target": TARGET[:103], "inlier": inlier, "per_domain": True}
    assert (scores(TRAIN[103:], **how) <= expected + 1e-9).all()


def test_a_gmm_of_two_distant_clusters_is_their_two_gaussians():
    train = np.concatenate([TRAIN[:50], TRAIN[50:100] + 40])
    halves = [
        multivariate_normal(h.mean(axis=0), np.cov(h.T, bias=True)) for h in np.split(train, 2)
    ]
    expected = -np.logaddexp(*(half.logpdf(TEST) + np.log(0.5) for half in halves))
    found = scores(train=train, target=TARGET[:100], inlier="gmm")
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_smote_adds_points_between_near_target_clips():
    found = inliers._references(
        torch.tensor(TRAIN), TARGET, Inliers(metric="euclidean", balance="smote")
    )
    assert len(found.vectors) == 100 + 20
    near = np.argsort(cdist(TRAIN, TRAIN), axis=1)[:, 1:3]
    for point, (a, b) in zip(
        found.vectors[105:].numpy(), found.origins[105:].tolist(), strict=True
    ):
        assert TARGET[a]
        assert b in near[a]
        assert cdist([point], TRAIN[[a, b]]).sum() == pytest.approx(
            np.linalg.norm(TRAIN[a] - TRAIN[b])
        )


def test_kmeans_keeps_sixteen_centres_and_every_target_clip():
    found = inliers._references(
        torch.tensor(TRAIN), TARGET, Inliers(metric="euclidean", balance="kmeans")
    )
    assert len(found.vectors) == 16 + 5
    assert np.array_equal(found.vectors[:5], TRAIN[TARGET])


def test_copies_of_clips_change_nothing():
    twice = {"train": np.tile(TRAIN, (6, 1)), "target": np.tile(TARGET, 6), "density": 4}
    np.testing.assert_allclose(scores(**twice), scores(density=4))


def test_parts_are_matched_separately():
    halves = [cdist(TEST[:, half], TRAIN[:, half]).min(axis=1) for half in (slice(2), slice(2, 4))]
    found = scores(TEST.reshape(-1, 2, 2), train=TRAIN.reshape(-1, 2, 2))
    np.testing.assert_allclose(found, np.mean(halves, axis=0))


@pytest.mark.parametrize("inlier", ["knn", "lof", "gmm"])
@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_very_few_clips_give_finite_scores(inlier, count):
    fitted = model(
        TRAIN[:count], TARGET[:count], inlier=inlier, density=4, per_domain=True, balance="smote"
    )
    assert fitted.training_scores().isfinite().all()
    assert fitted.score(torch.tensor(TEST)).isfinite().all()


def test_deviation_pooling():
    frames = torch.tensor([0.0, 0, 3]).reshape(1, 3, 1, 1)  # deviations 1, 1 and 2
    assert pool(frames, "deviation").item() == pytest.approx(3 * 2**4 / (2 * 1.5**4 + 2**4))
    assert pool(frames, "mean+max").flatten().tolist() == [1, 3]
