"""What counts as the bug: an exception, a crash, an output, time, memory or a hang."""

import itertools
import sys
from dataclasses import replace
from datetime import date

import pytest

from harness.bisect.bisect import SearchRequest, bisect
from harness.bisect.ends import parse_ends
from harness.triage.comment import render_comment
from tests.support.fake_runtime import fake_matrix
from tests.triage.reports import CALL, TRACEBACK, blamed, raises_from, report

OUTPUTS = "### Actual result\n```\n[2, 1]\n```\n### Expected result\n```\n[1, 2]\n```"


def test_a_failing_assert_is_the_bug_and_another_one_is_not(world):
    world.work = lambda version: 0 if version < "1.4.0" else 1 if version < "1.5.0" else 2
    result = world.triage(report("import calc\nassert calc.work() < 2\nassert not calc.work()", ""))
    assert blamed(result) == ("calc", "1.3.0", "1.4.0", None)
    assert (result.is_confirmed, result.still_broken_in.version) == (True, "1.4.1")


def test_another_exception_than_the_reports_is_not_the_bug(world):
    world.work = raises_from("1.4.0", error=KeyError("something else"))
    assert world.triage(report()).outcome == "incomplete"


def test_a_release_that_rewords_the_reported_warning_is_no_fix(world):
    def work(version):
        if version >= "1.5.0":
            sys.stderr.write("calc.py:9: UserWarning: the input's axis has been lost on the way\n")
        elif version >= "1.3.0":
            sys.stderr.write("calc.py:7: UserWarning: the input's axis was lost on the way\n")

    world.work = work
    warning = "It warns:\n```\ncalc.py:7: UserWarning: the input's axis was lost on the way\n```"
    result = world.triage(report(rest=warning))
    assert (result.culprits[0].bad, result.fixed_in) == ("1.3.0", None)
    assert result.still_broken_in.version == "1.4.1"


def test_a_warning_that_differs_only_in_its_last_word_is_not_the_bug(world):
    warning = "calc.py:7: UserWarning: The following option is ignored by this model"

    def work(version):
        if version >= "1.3.0":
            sys.stderr.write(f"{warning}: axis\n")
        sys.stderr.write(f"{warning}: dtype\n")

    world.work = work
    result = world.triage(report(rest=f"It warns:\n```\n{warning}: axis\n```"))
    assert blamed(result)[:3] == ("calc", "1.2.1", "1.3.0")


def test_nothing_is_still_broken_where_no_later_release_could_be_judged(world):
    def work(version):
        raises_from("1.4.1", error=ImportError("gone"))(version)
        raises_from("1.3.0")(version)

    world.work = work
    result = world.triage(report())
    assert (result.culprits[0].bad, result.fixed_in, result.still_broken_in) == (
        "1.3.0",
        None,
        None,
    )


def test_a_crash_counts_though_good_releases_raise(world):
    def work(version):
        raise world.Segfault if version == "1.4.0" else TypeError("nonsense")

    world.work = work
    result = world.triage(report(rest="```\nFatal Python error: Segmentation fault\n```"))
    assert blamed(result) == ("calc", "1.3.0", "1.4.0", "1.4.1")


def test_actual_and_expected_output_name_a_bug(world):
    world.work = lambda version: [2, 1] if "1.3.0" <= version < "1.5.0" else [1, 2]
    result = world.triage(report(">>> import calc\n>>> calc.work()", OUTPUTS))
    assert blamed(result) == ("calc", "1.2.1", "1.3.0", "1.5.0")
    assert result.is_confirmed
    assert "-[1, 2]\n+[2, 1]" in result.evidence
    assert "Bare expressions are printed, as at a prompt." in result.repairs


def test_the_expected_output_is_not_reproduced(world):
    world.work = lambda version: [1, 2]
    assert world.triage(report(rest=OUTPUTS)).outcome == "not-reproduced"


def test_a_third_output_is_no_fix(world):
    world.work = lambda v: [1, 2] if v < "1.4.0" else [2, 1] if v < "1.5.0" else (2, 1)
    result = world.triage(report(rest=OUTPUTS))
    assert blamed(result) == ("calc", "1.3.0", "1.4.0", None)
    assert result.still_broken_in.version == "1.4.1"


def test_a_bug_that_only_changed_its_looks_is_not_blamed_on_that_change(world):
    world.work = lambda v: [1, 2] if v < "1.1.0" else (2, 1) if v < "1.4.0" else [2, 1]
    result = world.triage(report(rest=OUTPUTS))
    assert (result.outcome, result.culprits) == ("incomplete", ())


def test_an_output_that_merely_changed_says_so(world):
    noise = iter(range(10**6))

    def work(version):
        sys.stdout.write(f"took {next(noise)}\n")
        return 7 if version < "1.3.0" else 8

    world.work = work
    result = world.triage(report(f"{CALL}\nprint(calc.__version__)", "It looks odd."))
    assert blamed(result)[:3] == ("calc", "1.2.1", "1.3.0")
    assert "changes" in result.sentence
    assert "brings the bug" not in render_comment(result)


@pytest.mark.parametrize("after", ["b\na", "a"])
def test_lines_that_move_or_go_are_a_change(world, after):
    world.work = lambda version: "a\nb" if version < "1.3.0" else after
    result = world.triage(report("import calc\nprint(calc.work())", "It looks odd."))
    assert blamed(result)[:3] == ("calc", "1.2.1", "1.3.0")


def test_the_same_output_everywhere_proves_nothing(world):
    world.work = lambda version: 7
    result = world.triage(report(rest="It looks odd."))
    assert result.outcome == "incomplete"
    assert "what should it print?" in result.missing[0]


def test_time_is_a_ratio(world, monkeypatch):
    world.clock = 0.0
    monkeypatch.setattr("timeit.default_timer", lambda: world.clock)

    def work(version):
        world.clock += 5.0 if "1.3.0" <= version < "1.5.0" else 1.0

    world.work = work
    result = world.triage(report(rest="It is slow."))
    assert blamed(result) == ("calc", "1.2.1", "1.3.0", "1.5.0")


@pytest.mark.parametrize(
    ("rest", "error"),
    [
        (f"### Expected result\n{TRACEBACK}", ValueError("the axis is lost")),
        (OUTPUTS, TypeError("unrelated")),
        ("It is slow.", TypeError("unrelated")),
        (
            "```\nAttributeError: 'NoneType' object has no attribute 'shape'\n```",
            AttributeError("'NoneType' object has no attribute 'dtype'"),
        ),
    ],
)
def test_an_exception_that_the_report_does_not_complain_of_gets_no_culprit(world, rest, error):
    world.work = raises_from("1.3.0", error=error)
    result = world.triage(report(rest=rest))
    assert (result.outcome, result.culprits) == ("incomplete", ())


def test_a_search_that_only_compares_outputs_speaks_of_a_change(world):
    world.work = lambda version: 7 if version < "1.3.0" else 8
    text = "environments: {app: {packages: {calc: '*'}}}\n"
    text += "scenarios: {s: {script: s.py, baseline: app, compare: {stdout: {rel: 0}}}}"
    matrix = fake_matrix(world.root, text, {"s.py": "import calc\nprint(calc.work())"})
    scenario = matrix.scenarios["s"]
    ends = parse_ends(matrix, scenario, "calc==1.0.0", "calc==1.4.0", None, date(2025, 1, 1))
    with world.pipeline(world.root / "images") as pipeline:
        answer = bisect(pipeline, matrix, SearchRequest(scenario, ends))
    assert answer.sentence == "calc 1.3.0 changes the output from that of calc 1.2.1."


def test_a_hang_is_a_bug(world):
    world.work = raises_from("1.3.0", "1.5.0", world.Hang())
    result = world.triage(report(rest="It hangs."))
    assert blamed(result) == ("calc", "1.2.1", "1.3.0", "1.5.0")
    assert "bad: timeout" in result.matrix


@pytest.mark.parametrize(("first", "seconds"), [("1.3.0", 55.0), ("0", 1.0)])
def test_a_script_that_may_just_be_long_is_no_hang(world, first, seconds):
    world.work, world.seconds = raises_from(first, error=world.Hang()), seconds
    assert world.triage(report(rest="It hangs.")).outcome == "incomplete"


def test_a_time_out_that_is_not_the_bug_is_waited_for_once(world):
    world.work = raises_from("0", error=world.Hang())
    result = world.triage(report())
    assert (result.outcome, len(world.runtime.jobs)) == ("incomplete", 1)


def test_memory_is_a_ratio(world):
    run = world.runtime.behaviour

    def hungry(job):
        megabytes = 900 if "1.3.0" <= job.image.packages["calc"] < "1.5.0" else 100
        return replace(run(job), report={"peak_memory_mb": megabytes})

    world.work, world.runtime.behaviour = lambda version: None, hungry
    result = world.triage(report(rest="It leaks memory."))
    assert blamed(result) == ("calc", "1.2.1", "1.3.0", "1.5.0")


@pytest.mark.parametrize("symptom", ["lost (at", "lost (at [0]): #1"])
def test_a_symptom_need_not_be_a_pattern(world, symptom):
    world.work = raises_from("1.3.0", error=KeyError("lost (at [0]): #1"))
    assert blamed(world.triage(report(), symptom=symptom))[2] == "1.3.0"


def test_a_line_that_turns_to_garbage_is_a_change(world):
    garbage = itertools.count()
    world.work = lambda version: "nan" if version < "1.3.0" else next(garbage)
    result = world.triage(report("import calc\nprint('nan')\nprint(calc.work())", "It is odd."))
    assert blamed(result)[:3] == ("calc", "1.2.1", "1.3.0")


def test_a_crash_in_place_of_a_wrong_result_gets_no_culprit(world):
    world.work = raises_from("1.3.0", error=AttributeError("that helper is gone"))
    result = world.triage(report(rest="It gives incorrect results."))
    assert (result.outcome, result.culprits) == ("incomplete", ())


def test_another_wrong_value_is_no_fix_where_the_right_line_repeats_another(world):
    world.work = lambda version: 0 if version < "1.3.0" else 1 if version < "1.5.0" else 2
    result = world.triage(report("import calc\nprint(0)\nprint(calc.work())", "It is odd."))
    assert blamed(result) == ("calc", "1.2.1", "1.3.0", None)


def test_a_failure_where_the_report_says_it_works_may_not_be_the_bug(world):
    world.work = raises_from("0")
    result = world.triage(report(), good="1.2.0")
    assert (result.outcome, result.exit_code) == ("incomplete", 3)
    assert "the report says that one of them works" in result.sentence


@pytest.mark.parametrize(
    "refusal", [AttributeError("no work"), TypeError("unexpected keyword"), KeyError("other")]
)
def test_a_release_whose_refusal_the_script_swallows_is_no_fix(world, refusal):
    def work(version):
        raises_from("1.5.0", error=refusal)(version)
        raises_from("1.4.0")(version)

    world.work = work
    code = (
        "import calc\ntry:\n    calc.work()\nexcept ValueError:\n    raise\nexcept Exception: pass"
    )
    result = world.triage(report(code))
    assert blamed(result) == ("calc", "1.3.0", "1.4.0", None)
    assert result.still_broken_in.version == "1.4.1"


CUT_SHORT = """```
ValueError                                Traceback (most recent call last)
<ipython-input-1-5b1f0c2a> in <module>
----> 2 calc.work()
```"""


def test_a_traceback_with_no_message_follows_the_one_error_that_it_leads_to(world):
    def work(version):
        raises_from("1.3.0")(version)
        raises_from("1.0.0", "1.1.0", ValueError("no such mode"))(version)

    world.work = work
    result = world.triage(report(rest=CUT_SHORT))
    assert blamed(result)[:3] == ("calc", "1.2.1", "1.3.0")
    assert "the axis is lost" in result.matrix


def test_a_traceback_with_no_message_is_not_an_error_on_another_line(world):
    world.work = lambda version: None
    code = "import calc\nint(calc.__version__ >= '1.3' and 'many')\ncalc.work()"
    result = world.triage(report(code, CUT_SHORT))
    assert (result.outcome, result.culprits) == ("incomplete", ())


def test_a_named_class_that_only_a_message_mentions_is_not_the_bug(world):
    world.work = raises_from("1.3.0", error=KeyError("not a ValueError"))
    result = world.triage(report(rest="It fails with a ValueError since I upgraded."))
    assert (result.outcome, result.culprits) == ("incomplete", ())
