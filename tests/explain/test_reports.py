"""The profiles' arithmetic, the comment and the page."""

from collections import Counter

import pytest

from harness.explain.comment import render_comment
from harness.explain.page import render_page
from harness.explain.profile import Profile, Slowdown
from harness.explain.result import Explanation, LayerDifference, Lines, Place
from harness.explain.survey import Function
from tests.report.test_html import browser  # noqa: F401

MAIN, FIT, STEP, UNWRAP, LOAD = (
    Function(name, file, 1, file)
    for name, file in [("<module>", ""), *((x, "lib") for x in ("fit", "step", "unwrap", "load"))]
)
SLOWDOWN = Slowdown(
    Profile([((MAIN, FIT, STEP), 1.0), ((MAIN, FIT, STEP, UNWRAP), 0.5), ((MAIN, LOAD), 3.0)]),
    Profile([((MAIN, FIT, STEP), 1.1), ((MAIN, FIT, STEP, UNWRAP), 4.9), ((MAIN, LOAD), 2.0)]),
)
HOSTILE = "<img src=x onerror=alert(1)> @someone ```"


def test_the_function_with_the_extra_time_is_named_and_not_the_busiest_or_its_callers():
    assert SLOWDOWN.culprits() == [UNWRAP]


def test_only_calls_that_both_stacks_make_are_counted_as_multiplied():
    good, bad = Counter({STEP: 2, FIT: 1}), Counter({STEP: 17, FIT: 2, UNWRAP: 900})
    [count] = SLOWDOWN.changed_counts(good, bad)
    assert (count.function, count.good, count.bad) == ("step", 2, 17)


@pytest.fixture
def explanation():
    diff = "\n".join(["--- a/x", "+++ b/x", *(f"+{HOSTILE} {line}" for line in range(5000))])
    place = Place(
        function=HOSTILE, file=HOSTILE, line=1, proof="slower", evidence=HOSTILE, diff=diff
    )
    return Explanation(
        sentence=HOSTILE,
        good="lib 1",
        bad="lib 2",
        script=f"print('{HOSTILE}')\n",
        lines=Lines(before=9, after=1),
        places=(place,) * 12,
        notes=(HOSTILE,),
        flames=tuple(SLOWDOWN.flames()),
        layers=(
            LayerDifference(name="dense", kind="Dense", distance=0),
            LayerDifference(name=HOSTILE, kind="Dense", distance=0.05),
            LayerDifference(name="head", kind="Dense", distance=float("inf")),
        ),
    )


def test_the_comment_fits_an_issue_and_quotes_what_a_package_wrote(explanation):
    comment = render_comment(explanation)
    assert len(comment) < 25_000
    assert comment.startswith("**`<img` src=x onerror=alert(1)> `@someone`")
    assert f"````python\nprint('{HOSTILE}')\n````" in comment
    assert Explanation.model_validate_json(explanation.to_json()) == explanation


def test_the_page_draws_both_pictures_in_a_browser(explanation, browser):  # noqa: F811
    page = browser.new_page()
    page.set_content(render_page(explanation.model_copy(update={"places": ()})))
    assert page.locator("img").count() == 0
    assert page.locator("#layers .point.alarming").count() == 2
    whole, unwrap, load = (
        page.locator(f".flames div[title^='{name} ']") for name in ("<module>", "unwrap", "load")
    )
    assert unwrap.bounding_box()["width"] / whole.bounding_box()["width"] == pytest.approx(
        0.61, 0.02
    )
    assert (unwrap.get_attribute("class"), load.get_attribute("class")) == ("more", "less")
    assert load.bounding_box()["x"] > unwrap.bounding_box()["x"] + unwrap.bounding_box()["width"]
    page.close()


def test_a_diff_is_shown_once_however_many_proofs_point_at_it():
    diff = "--- a/x\n+++ b/x\n+the change"
    places = tuple(
        Place(function="f", file="x", line=1, proof=proof, evidence=proof, diff=diff)
        for proof in ("undone", "diverges")
    )
    comment = render_comment(Explanation(good="lib 1", bad="lib 2", places=places))
    assert "Proof: `diverges`" in comment
    assert comment.count("+the change") == 1
