from datetime import datetime

from hypothesis import given
from hypothesis import strategies as st

from harness.runtime.docker.clean import ImageLayer, choose


def node(id_, parent="", day=1, named=True, protected=False):
    return ImageLayer(id_, parent, 10, datetime(2024, 1, day), named, protected)


TREE = [
    node("base"),
    node("shared", "base", named=False),
    node("old", "shared", day=2),
    node("new", "shared", day=9),
]


def test_by_age_a_base_stays_while_something_recent_stands_on_it():
    assert choose(TREE, datetime(2024, 1, 5), None).doomed == ("old",)


def test_to_a_budget_shared_layers_count_once():
    assert choose(TREE, None, 40).doomed == ()
    choice = choose(TREE, None, 25)
    assert (choice.doomed, choice.freed_bytes, choice.kept_bytes) == (("old", "new"), 30, 10)


@given(
    st.lists(st.tuples(st.integers(0, 20), st.integers(1, 28), st.booleans()), max_size=15),
    st.none() | st.integers(0, 150),
)
def test_nothing_goes_that_is_protected_or_that_a_kept_image_stands_on(shape, budget):
    nodes = [
        node(str(n), str(parent) if parent < n else "", day, protected=protected)
        for n, (parent, day, protected) in enumerate(shape)
    ]
    doomed = choose(nodes, None, budget).doomed
    for each in nodes:
        assert not (each.is_protected and each.id in doomed)
        if each.parent in doomed:
            assert doomed.index(each.id) < doomed.index(each.parent)
