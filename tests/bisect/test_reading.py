import pytest

from harness.bisect.reading import read_trial
from harness.errors import HostError
from harness.matrix.model import Scenario
from harness.pipeline import Trial
from harness.results import CellResult
from harness.run.ending import LauncherReport, end_of
from harness.run.observation import Observation


def read(**report):
    end = end_of(LauncherReport(**report), through_shell=True, emulated=False)
    result = CellResult(status="error", scenario="bug", environment="step", device="gpu")
    trial = Trial(result, (Observation(ending=end.ending, fault=end.fault),))
    return read_trial(Scenario("bug", ("true",)), trial, None)


@pytest.mark.parametrize(
    "report", [{"probe_passed": False}, {"status": 127}, {"status": 1, "at_process_limit": True}]
)
def test_a_fault_that_comes_with_the_release_skips_it(report):
    assert read(**report).ending == "untested"


def test_a_fault_of_the_host_stops_the_search():
    with pytest.raises(HostError, match="the host ran out of memory"):
        read(status=-9, memory_kills=1)
