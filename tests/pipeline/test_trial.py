from types import SimpleNamespace

import pytest

from harness.matrix.model import Attachment, Environment, MetricRule, Scenario
from harness.pipeline import Pipeline
from harness.pipeline.experiment import Experiment, judged_trial
from harness.pipeline.matrix_run import _tasks
from harness.pipeline.records import describe_scenario
from harness.run.observation import Observation

BUILD = SimpleNamespace(environment=Environment("e"), image=SimpleNamespace(id="i", packages={}))


def test_the_log_of_a_flaky_metric_is_that_of_the_run_that_broke_the_rule():
    scenario = Scenario("s", ("true",), metrics=(MetricRule("loss", max=1),), repeat=3)
    runs = [Observation(ending="exit", exit_code=0, metrics={"loss": loss}) for loss in (0, 9, 0)]
    trial = judged_trial(Experiment(scenario, BUILD.environment), BUILD, runs, [])
    assert trial.result.status == "flaky"
    assert trial.shown_run is runs[1]


def test_only_a_fault_is_blamed_on_the_host():
    scenario = Scenario("s", ("true",), symptom="boom")
    runs = [Observation(ending="fault", fault="?"), Observation(ending="exit", exit_code=1)]
    cells = [
        judged_trial(Experiment(scenario, BUILD.environment), BUILD, [run], []).result
        for run in runs
    ]
    assert [(each.status, each.host_fault) for each in cells] == [("error", True), ("error", False)]


@pytest.mark.parametrize(
    ("fields", "lane"),
    [
        ({"metrics": (MetricRule("wall_seconds", max=5),)}, "timed"),
        ({"metrics": (MetricRule("latency_ms", max=5),)}, "timed"),
        ({"expect": {"e": "timeout"}}, "timed"),
        ({"metrics": (MetricRule("loss", max=5),)}, "run"),
    ],
)
def test_a_verdict_that_depends_on_time_waits_for_every_build(tmp_path, fields, lane):
    other = Experiment(Scenario("t", ("true",)), Environment("other"))
    experiment = Experiment(Scenario("s", ("true",), **fields), Environment("e"))
    task = _tasks(Pipeline(tmp_path), [other, experiment])[-1]
    assert task.lane == lane
    assert (("build", "other") in task.after) == (lane == "timed")


def test_a_script_that_cannot_be_read_is_still_described(tmp_path):
    script = Attachment(source=tmp_path / "gone.py", target="gone.py")
    assert describe_scenario(Scenario("s", ("python", "gone.py"), script=script)).source is None
