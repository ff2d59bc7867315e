from hypothesis import given
from hypothesis import strategies as st

from harness.image.recipe import HUGE_BYTES, MAX_HASHES_IN_LAYER, wheel_groups
from tests.support.locks import lock_of, wheel

NAMES = list("abcdefgh")


def names(lock):
    return [[package.name for package in layer] for layer in wheel_groups(lock)]


def test_what_the_matrix_varies_goes_last_with_what_only_it_needs():
    lock = lock_of(
        wheel("tensorflow", megabytes=200, requires=("keras", "numpy")),
        wheel("scipy", megabytes=40),
        wheel("keras", requires=("numpy", "rich")),
        wheel("rich"),
        wheel("numpy"),
        named=("keras", "tensorflow"),
    )
    assert names(lock) == [["tensorflow"], ["scipy"], ["numpy"], ["keras", "rich"]]


def test_a_layer_never_outgrows_a_command_line():
    lock = lock_of(*(wheel(f"p{number}") for number in range(2 * MAX_HASHES_IN_LAYER + 1)))
    assert list(map(len, names(lock))) == [MAX_HASHES_IN_LAYER, MAX_HASHES_IN_LAYER, 1]


@given(
    st.dictionaries(
        st.sampled_from(NAMES), st.tuples(st.sampled_from([1, 50]), st.sets(st.sampled_from(NAMES)))
    ),
    st.sets(st.sampled_from(NAMES)),
)
def test_each_package_is_in_one_layer_whatever_the_order_or_the_cycles(graph, named):
    packages = [
        wheel(n, megabytes=size, requires=tuple(needs)) for n, (size, needs) in graph.items()
    ]
    layers = wheel_groups(lock_of(*packages, named=tuple(named)))
    assert sorted(package.name for layer in layers for package in layer) == sorted(graph)
    assert all(len(layer) == 1 for layer in layers if any(p.size >= HUGE_BYTES for p in layer))
    assert layers == wheel_groups(lock_of(*reversed(packages), named=tuple(named)))
