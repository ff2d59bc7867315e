import math

from hypothesis import given
from hypothesis import strategies as st

from harness.bisect.search import smallest_set

SUSPECTS = tuple(range(12))
some = st.sets(st.sampled_from(SUSPECTS), min_size=1, max_size=4)


@given(some)
def test_it_finds_exactly_the_suspects_that_are_needed_together(needed):
    found = smallest_set(SUSPECTS, lambda moved: "bad" if needed <= set(moved) else "good")
    assert set(found) == needed


@given(st.integers(2, 200), st.data())
def test_a_lone_culprit_takes_logarithmic_time(size, data):
    culprit, asked = data.draw(st.integers(0, size - 1)), set()

    def mark(moved):
        asked.add(moved)
        return "bad" if culprit in moved else "good"

    assert smallest_set(tuple(range(size)), mark) == (culprit,)
    assert len(asked) <= 2 * math.ceil(math.log2(size))


@given(some, st.lists(some, max_size=3))
def test_with_suspects_that_only_work_together_the_set_is_bad_and_minimal(needed, bundles):
    def mark(moved):
        if any(bundle & set(moved) and bundle - set(moved) for bundle in bundles):
            return "skip"
        return "bad" if needed <= set(moved) else "good"

    found = smallest_set(SUSPECTS, mark)
    assert mark(found) == "bad"
    assert all(mark(set(found) - {suspect}) != "bad" for suspect in found)
