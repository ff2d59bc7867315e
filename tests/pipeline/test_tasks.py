import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.pipeline.scheduler import Task, run_tasks


@given(st.lists(st.tuples(st.sampled_from("ab"), st.sets(st.integers(0, 12))), max_size=12))
def test_each_task_runs_once_and_after_those_that_it_waits_for(plan):
    ran = []
    after = [{other for other in wanted if other > key} for key, (_, wanted) in enumerate(plan)]
    tasks = [
        Task(key, lane, lambda key=key: ran.append(key), after[key])
        for key, (lane, _) in enumerate(plan)
    ]
    assert sorted(dict(run_tasks(tasks, lambda lane: 2))) == sorted(ran) == list(range(len(plan)))
    assert all(ran.index(o) < ran.index(key) for key in ran for o in after[key] if o in ran)


def test_a_workers_exception_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(run_tasks([Task(0, "a", lambda: 1 / 0)], lambda lane: 1))
