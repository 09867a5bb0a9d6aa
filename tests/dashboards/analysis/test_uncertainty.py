import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.interval_coverage import SCENARIOS, simulate
from dashboards.analysis.uncertainty import Estimate, Paired, draw_weights, estimate, holm


def paired(values):
    """`values` is [seeds, images]."""
    images = values.shape[1]
    return Paired(values.mean(axis=1), values @ draw_weights(images).T / images)


def test_with_one_seed_it_is_the_paired_t_test_over_images():
    values = np.random.default_rng(0).normal(0.1, 1, (1, 400))
    found, expected = estimate([paired(values)], 400), stats.ttest_1samp(values[0], 0)
    assert found.seeds == 1
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval(), abs=0.006)


@pytest.mark.parametrize("seeds", [2, 3, 5, 40])
@pytest.mark.parametrize("mean", [0.5, 8.0])
def test_where_only_seeds_vary_it_is_the_paired_t_test_over_seeds(seeds, mean):
    by_seed = np.random.default_rng(seeds).normal(mean, 1, seeds)
    found = estimate([paired(np.repeat(by_seed[:, None], 50, axis=1))], 50)
    expected = stats.ttest_1samp(by_seed, 0)
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval(), rel=1e-4)
    assert found.p == pytest.approx(expected.pvalue, rel=1e-3, abs=1e-12)


def test_seeds_that_agree_by_chance_do_not_narrow_the_interval_of_the_images():
    values = np.random.default_rng(0).normal(0, 1, (3, 400))
    values += 0.02 - values.mean(axis=1, keepdims=True)
    found = estimate([paired(values)], 400)
    assert found.high - found.difference == pytest.approx(1.966 / np.sqrt(1200), rel=0.08)


def test_splits_weigh_equally_however_many_seeds_they_have():
    splits = [paired(np.full((3, 10), 1.0)), paired(np.full((1, 10), 3.0))]
    assert estimate(splits, 20).difference == 2


def test_identical_systems_have_p_of_one():
    assert estimate([paired(np.zeros((3, 10)))], 10) == Estimate(0, 0, 0, 1, seeds=3)


def test_resamples_without_a_score_are_left_out_and_too_many_leave_no_interval():
    split = paired(np.random.default_rng(0).normal(0, 1, (1, 100)))
    whole = estimate([split], 100)
    split.resampled[0, :100] = np.nan
    assert estimate([split], 100).high == pytest.approx(whole.high, abs=0.01)
    split.resampled[0, :600] = np.nan
    assert estimate([split], 100) == Estimate(whole.difference)


def test_one_image_gives_no_interval():
    assert estimate([paired(np.ones((1, 1)))], 1) == Estimate(1)


def test_holm_steps_down_and_skips_what_was_not_tested():
    corrected = holm({p: Estimate(0, p=p) for p in (0.01, 0.04, None, 0.03, 0.005)}).values()
    assert [each.p_holm for each in corrected] == pytest.approx([0.03, 0.06, None, 0.06, 0.02])
    assert [each.is_significant for each in corrected] == [True, False, False, False, True]


@given(st.integers(0, 1000), st.integers(1, 6), st.floats(0, 0.5))
def test_the_interval_excludes_zero_exactly_when_p_is_small(seed, seeds, effect):
    random = np.random.default_rng(seed)
    split = Paired(random.normal(effect, 0.1, seeds), random.normal(0, 0.1, (seeds, 50)))
    found = estimate([split], 50)
    assert (found.p < 0.05) == (not found.low <= 0 <= found.high)


def test_two_seeds_are_enough_to_keep_false_alarms_down():
    shares = simulate(next(each for each in SCENARIOS if each.name == "seeds dominate"), 500, seeds=(1, 2))
    assert shares["false alarm", 2] <= 0.07 < 0.5 <= shares["false alarm", 1]


@pytest.mark.parametrize("name", ["images dominate", "seeds dominate"])
def test_five_seeds_cover_the_truth_and_raise_few_false_alarms(name):
    shares = simulate(next(each for each in SCENARIOS if each.name == name), runs=500, seeds=(5,))
    assert 0.93 <= shares["covered", 5] <= 0.98
    assert shares["false alarm", 5] <= 0.06
