"""The search alone, on made-up worlds in which each package has the releases 1 to 9."""

from hypothesis import given, settings
from hypothesis import strategies as st

from harness.upgrade.search import Attempt, newest_passing

NEWEST = 9
NAMES = "abcdef"


class World:
    def __init__(self, is_broken, names=NAMES, needs=(), unbuildable=(), suspects=()):
        self.is_broken, self.needs, self.unbuildable = is_broken, needs, unbuildable
        self.names, self.suspects = names, tuple(suspects)
        self.tested = set()

    def search(self):
        return newest_passing(self, dict.fromkeys(self.names, "1"))

    def attempt(self, start, moves):
        versions = {name: int(version) for name, version in {**start, **moves}.items()}
        for _ in self.needs:
            for name, since, other, least in self.needs:
                if versions[name] >= since and versions[other] < least:
                    if other in moves:
                        return Attempt("untested")
                    versions[other] = NEWEST
        stack = {name: str(version) for name, version in versions.items()}
        if set(versions.items()) & set(self.unbuildable):
            return Attempt("untested", stack)
        self.tested.add(tuple(stack.items()))
        status = "fail" if self.is_broken(versions) else "pass"
        return Attempt(status, stack, suspects=self.suspects)

    def newest(self, kept):
        return {**dict.fromkeys(self.names, str(NEWEST)), **kept}

    def releases(self, name, above, up_to):
        return [str(version) for version in range(int(above) + 1, int(up_to) + 1)]


names, later = st.sampled_from(NAMES), st.integers(2, NEWEST)
# A bug shows when each of its packages has reached its release.
bugs = st.lists(st.dictionaries(names, later, min_size=1, max_size=3), max_size=4)
needs = st.lists(st.tuples(names, later, names, later).filter(lambda n: n[0] < n[2]), max_size=3)


@settings(max_examples=300)
@given(bugs, needs, st.sets(st.tuples(names, later), max_size=5), st.permutations(NAMES))
def test_the_stack_passes_and_no_held_back_package_could_move_alone(bugs, needs, holes, suspects):
    def is_broken(versions):
        return any(all(versions[name] >= since for name, since in bug.items()) for bug in bugs)

    world = World(is_broken, needs=needs, unbuildable=holes, suspects=suspects)
    stack, holds = world.search()
    assert world.attempt(stack, {}).status == "pass"
    assert {hold.name for hold in holds} == {name for name in NAMES if stack[name] != str(NEWEST)}
    for hold in holds:
        for version in world.releases(hold.name, stack[hold.name], NEWEST):
            status = world.attempt(stack, {hold.name: version}).status
            assert status != "pass"
            if int(version) < int(hold.bad):
                assert status == "untested"
        assert world.attempt(stack, {hold.name: hold.bad}).status == hold.attempt.status


def test_where_everything_new_passes_one_stack_is_tested():
    world = World(lambda versions: False)
    assert world.search() == (dict.fromkeys(NAMES, "9"), [])
    assert len(world.tested) == 1


def test_a_right_suspect_saves_the_search_among_packages():
    many = [f"p{number}" for number in range(64)]
    worlds = [World(lambda v: v["p7"] >= 6, many, suspects=each) for each in (["p7"], ["p8"])]
    for world in worlds:
        stack, (hold,) = world.search()
        assert (stack["p7"], hold.name, hold.bad) == ("5", "p7", "6")
    assert len(worlds[0].tested) == 5  # all new, all but one, and three of its releases
    assert len(worlds[1].tested) <= 5 + 2 * 6


def test_packages_that_only_work_together_move_together():
    stack, holds = World(lambda v: v["a"] != v["f"] or v["c"] >= 4).search()
    assert (stack["a"], stack["f"]) == ("9", "9")
    assert [(hold.name, hold.bad) for hold in holds] == [("c", "4")]
