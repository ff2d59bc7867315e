from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import betabinom

from harness.bisect.oracle import MISS, Rate


def test_a_bug_that_always_shows_takes_one_run_a_step_and_four_to_confirm():
    assert (Rate(4, 4).runs_for_step, Rate(4, 4).runs_to_confirm) == (1, 4)


@given(st.integers(1, 20), st.integers(0, 60))
def test_a_confirmation_takes_the_fewest_runs_that_the_beta_binomial_allows(sightings, clean):
    runs = Rate(sightings, sightings + clean).runs_to_confirm
    miss = [betabinom.pmf(0, count, sightings + 1, clean + 1) for count in (runs, runs - 1)]
    assert miss[0] * (1 - 1e-9) < MISS <= miss[1] * (1 + 1e-9)


@given(st.integers(1, 20), st.integers(1, 60))
def test_a_step_takes_the_fewest_runs_that_miss_under_one_time_in_100(sightings, clean):
    rate = Rate(sightings, sightings + clean)
    miss = clean / rate.runs
    assert miss**rate.runs_for_step < MISS <= miss ** (rate.runs_for_step - 1) * (1 + 1e-9)
