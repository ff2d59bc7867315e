from markdown_it import MarkdownIt

from harness.report.markdown import render_markdown
from tests.report.samples import cell, environment, hostile, large, regression, results, scenario

GITHUB_LIMIT = 65_536


def tokens(run):
    blocks = MarkdownIt().enable("table").parse(render_markdown(run))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def test_it_has_the_table_the_difference_and_a_reproduction():
    text = render_markdown(regression())
    assert "| `train` | pass | **fail 41x (expected)** |" in text
    assert "| `step_seconds` | 0.49 | 41x (30 to 56) | 3 |" in text
    assert text.index("| `keras` | `2.15.0` | `3.1.1` |") < text.index("| `gast` |")
    assert "Skipped: `this machine has no GPU`" in text
    recipe = next(token.content for token in tokens(regression()) if token.info == "sh")
    assert recipe.count("docker build") == recipe.count("docker run") == 2
    assert "harness " not in recipe


def test_foreign_text_stands_only_in_code():
    found = tokens(hostile())
    holders = {token.type for token in found if "@someone" in token.content and not token.children}
    assert holders == {"code_inline", "fence"}
    assert not any(token.type in ("html_inline", "link_open", "image") for token in found)
    assert not any("secret" in token.content or "\x1b" in token.content for token in found)


def test_a_huge_run_fits_an_issue_and_says_what_it_left_out():
    run = large(40, 50)
    heavy = dict.fromkeys(run.environments, environment(dockerfile="RUN é\n" * 2000))
    text = render_markdown(run.model_copy(update={"environments": heavy}))
    assert len(text.encode()) < GITHUB_LIMIT
    assert "_Left out for length: " in text
    assert "docker build" in text
    assert text.count("<details>") == text.count("</details>")


def test_the_passing_side_gives_way_when_both_do_not_fit():
    heavy = environment(dockerfile="RUN true\n" * 4000)
    run = regression()
    run = run.model_copy(update={"environments": dict.fromkeys(run.environments, heavy)})
    assert render_markdown(run).count("docker build") == 1


def test_it_says_why_docker_alone_will_not_do():
    run = results(
        cell(status="fail"),
        environments={"e": environment(has_project=True)},
        scenarios={"s": scenario()},
    )
    assert "cannot repeat this cell: its image holds a local project" in render_markdown(run)
