from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.errors import UsageError
from harness.lock.model import CudaStack, Distribution, Lock
from harness.pin.model import Waivers
from harness.pin.qualify import Refusal, is_newer, newest, qualify
from tests.support.fake_runtime import (
    FakeRuntime,
    Outcome,
    fake_matrix,
    fake_pipeline,
    script_of,
    verdicts,
)

MATRIX = """
version: 1
environments:
  only: {packages: {lib: 1.0.0}}
scenarios:
  check: {script: check.py}
"""


def lock(python="3.11.9", named=None, cuda=None, **versions):
    return Lock(
        request="",
        as_of=date(2024, 3, 20),
        platform="linux/amd64",
        python=python,
        interpreter=(),
        cuda=cuda and CudaStack(cuda=cuda, cudnn=None, provider="wheels"),
        named=named or tuple(versions),
        packages=[Distribution(name=n, version=v, hashes=()) for n, v in versions.items()],
    )


def anything(name):
    return True


def test_versions_are_compared_as_versions():
    locks = {v: lock(tensorflow=v) for v in ("2.9.3", "2.10.0rc1", "2.10.0", "2.2.0")}
    assert newest(locks, anything) == "2.10.0"


def test_older_environments_are_tried_only_as_far_as_needed():
    asked = []
    locks = {v: lock(torch=v) for v in "1324"}
    assert newest(locks, lambda name: asked.append(name) or name != "4") == "3"
    assert asked == ["4", "3"]


def test_a_package_that_only_one_of_them_names_still_counts():
    plain = lock(named=("tensorflow",), tensorflow="2.16.1", keras="3.1.1")
    mended = lock(tensorflow="2.16.1", keras="3.7.0")
    assert newest({"plain": plain, "mended": mended}, anything) == "mended"


@pytest.mark.parametrize(
    ("a", "b", "why"),
    [
        (lock(torch="2", numpy="1"), lock(torch="1", numpy="2"), "numpy 1 against 2, torch 2 "),
        (lock(torch="2"), lock("3.12.1", torch="1"), "Python 3.11.9 against 3.12.1"),
        (lock(torch="2"), lock(jax="1"), "jax absent against 1"),
        (lock(torch="2"), lock(torch="2", cuda="12.2"), "CUDA absent against 12.2"),
        (lock(torch="2"), lock(torch="2.0"), "their versions are the same"),
    ],
)
def test_rivals_are_refused_unless_only_one_qualifies(a, b, why):
    with pytest.raises(UsageError, match=f"Both a and b qualify.*{why}"):
        newest({"a": a, "b": b}, anything)
    assert newest({"a": a, "b": b}, lambda name: name == "b") == "b"


@given(st.lists(st.tuples(st.sampled_from("123"), st.sampled_from("123"), st.booleans())))
def test_it_agrees_with_trying_every_environment(rows):
    locks = {str(n): lock(torch=torch, numpy=numpy) for n, (torch, numpy, _) in enumerate(rows)}
    good = [name for name in locks if rows[int(name)][2]]
    best = [a for a in good if all(a == b or is_newer(locks[a], locks[b]) for b in good)]
    if good and not best:
        with pytest.raises(UsageError):
            newest(locks, good.__contains__)
    else:
        assert newest(locks, good.__contains__) == (best[0] if best else None)


def qualify_only(matrix, runtime):
    with fake_pipeline(matrix, runtime) as pipeline:
        return qualify(pipeline, matrix, matrix.environments["only"], Waivers())


def test_an_edit_during_the_run_is_not_what_the_evidence_describes(tmp_path):
    matrix = fake_matrix(tmp_path, MATRIX, {"check.py": "first()"})

    def edit(job):
        assert script_of(job) == "first()"
        (tmp_path / "check.py").write_text("second()")

    def digest(runtime):
        return qualify_only(matrix, runtime).evidence[0].scenario_digest

    during_edit, after_edit = digest(FakeRuntime(edit)), digest(FakeRuntime())
    (tmp_path / "check.py").write_text("first()")
    assert after_edit != during_edit == digest(FakeRuntime())


def test_an_edit_during_the_run_hides_no_stored_failure(tmp_path):
    matrix = fake_matrix(tmp_path, MATRIX, {"check.py": "first()"})
    with pytest.raises(Refusal, match="check: fail"):
        qualify_only(matrix, FakeRuntime(lambda job: Outcome(status=1)))
    for series in tmp_path.glob(".harness/runs/*/*.json"):
        series.unlink()  # so that it runs again

    def edit(job):
        (tmp_path / "check.py").write_text("second()")

    with pytest.raises(Refusal, match="passed, but a stored result on the CPU is fail"):
        qualify_only(matrix, FakeRuntime(edit))


def test_the_scenarios_run_in_the_image_that_is_pinned(tmp_path):
    matrix, runtime = fake_matrix(tmp_path, MATRIX, {"check.py": "first()"}), FakeRuntime()
    in_matrix = verdicts(matrix, runtime)["check", "only"].image
    pinned = qualify_only(matrix, runtime).build.image.id
    assert [job.image.id for job in runtime.jobs] == [in_matrix, pinned]
    assert pinned != in_matrix


def test_a_failure_in_the_matrix_stops_a_pin_whose_own_image_passes(tmp_path):
    matrix = fake_matrix(tmp_path, MATRIX, {"check.py": "first()"})
    verdicts(matrix, FakeRuntime(lambda job: Outcome(status=1)))
    with pytest.raises(Refusal, match="passed, but a stored result on the CPU is fail"):
        qualify_only(matrix, FakeRuntime())


def test_an_image_that_does_not_build_is_refused_with_its_log(tmp_path):
    matrix = fake_matrix(tmp_path, MATRIX, {"check.py": "first()"})
    with pytest.raises(Refusal, match=r"build\.log") as refusal:
        qualify_only(matrix, FakeRuntime(unbuildable=lambda packages: True))
    assert refusal.value.exit_code == 3
    assert "it does not compile" in (tmp_path / "results/only/build.log").read_text()


def test_the_evidence_records_the_versions_of_the_tools(tmp_path):
    text = MATRIX.replace("check.py", "check.py, tools: [pytest==8.1.0]")
    matrix = fake_matrix(tmp_path, text, {"check.py": "work()"})
    with fake_pipeline(matrix, FakeRuntime()) as pipeline:
        (evidence,) = qualify(pipeline, matrix, matrix.environments["only"], Waivers()).evidence
    assert evidence.tools == {"pytest": "8.1.0"}
