from harness.verdict.ratio import baseline_goes_first


def test_each_side_leads_once_in_every_two_pairs():
    assert all(baseline_goes_first(i) != baseline_goes_first(i + 1) for i in range(0, 200, 2))


def test_steady_drift_cancels_in_every_four_pairs():
    for start in range(0, 200, 4):
        assert sum(i if baseline_goes_first(i) else -i for i in range(start, start + 4)) == 0
