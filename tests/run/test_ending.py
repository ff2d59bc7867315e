import pytest

from harness.run.ending import LauncherReport, end_of


@pytest.mark.parametrize(
    ("report", "how", "ending", "detail"),
    [
        ({"status": 137}, {}, "exit", None),
        ({"status": 127}, {}, "exit", None),
        ({"status": 139}, {"through_shell": True}, "signal", "SIGSEGV"),
        ({"status": -4}, {}, "signal", "SIGILL"),
        ({"status": -4}, {"emulated": True}, "fault", None),
        ({"status": -9, "timed_out": True}, {}, "timeout", None),
        ({"status": -9, "memory_kills": 1, "at_memory_limit": True}, {}, "memory", None),
        ({"status": -9, "memory_kills": 1}, {}, "fault", None),
        ({"status": 0, "memory_kills": 1, "at_memory_limit": True}, {}, "memory", None),
        ({"status": 0, "refused": "a link"}, {}, "fault", None),
        ({"probe_passed": False}, {}, "fault", None),
        ({}, {}, "fault", None),
    ],
)
def test_what_the_host_did_is_never_blamed_on_the_scenario(report, how, ending, detail):
    end = end_of(LauncherReport(**report), **{"through_shell": False, "emulated": False, **how})
    assert (end.ending, end.signal) == (ending, detail)
