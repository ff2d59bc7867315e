"""The commands that reproduce a cell."""

import re
import shlex
from collections.abc import Sequence
from itertools import takewhile
from pathlib import PurePosixPath

from harness.report.difference import Comparison
from harness.report.format import safe
from harness.results import CellResult, Results
from harness.run.command import plain_command

# Shell commands that repeat one cell on a machine that has Docker and no harness.


_WORK = "/tmp/work"
_EXCHANGE = "/exchange"


def obstacle(finding: Comparison) -> str | None:
    """Why Docker alone cannot repeat the cell."""
    if finding.environment.dockerfile is None:
        return "its Dockerfile is not in the results"
    if finding.environment.has_project:
        return "its image holds a local project"
    if not finding.scenario.command:
        return "its command is not in the results"
    if finding.scenario.script and finding.scenario.source is None:
        return "its script is too long to include"
    return None


def is_altered(finding: Comparison) -> bool:
    """Whether the recipe's script differs from the one that ran, in more than its line ends."""
    source = finding.scenario.source or ""
    return safe(source) != re.sub("\r\n?", "\n", source)


def recipe(findings: Sequence[Comparison], producer: Comparison | None = None) -> str:
    """Builds and runs cells of one scenario, after the `producer` of their input."""
    everything = [producer, *findings] if producer else list(findings)
    builds = {each.cell.environment: _build(each) for each in everything}
    steps = list(builds.values())
    volume = f"repro-{_slug(producer.cell.scenario)}:{_EXCHANGE}" if producer else ""
    if producer:
        steps.append(_run(producer, [f"--volume={volume}"], output=_EXCHANGE))
    reading = [f"--volume={volume}", f"--env=HARNESS_INPUT={_EXCHANGE}"] if producer else []
    steps += [_run(each, reading, output="/tmp/output") for each in findings]
    return "\n\n".join(steps)


def _build(finding: Comparison) -> str:
    # With no value, --build-arg takes $BASE if that is set, and else the Dockerfile's default.
    command = f"docker build --build-arg BASE --tag {_tag(finding)} -"
    return _fed(command, finding.environment.dockerfile or "")


def _run(finding: Comparison, options: Sequence[str], output: str) -> str:
    scenario = finding.scenario
    words = ["docker", "run", "--rm", "-i", f"--workdir={_WORK}", "--shm-size=1g", *options]
    words += [] if scenario.network else ["--network=none"]
    words += ["--gpus=all"] if finding.cell.device == "gpu" else []
    variables = {**scenario.env, "HARNESS_OUTPUT": output}
    words += [f"--env={name}={value}" for name, value in variables.items()]
    mounts = [
        '--volume="$PWD"/' + _quoted([f"{path}:{_WORK}/{path}:ro"]) for path in scenario.attachments
    ]
    inside = _quoted([_tag(finding), "sh", "-c", _inside(finding, output)])
    command = " \\\n  ".join([_quoted(words), *mounts, inside])
    return _fed(command, scenario.source or "") if scenario.script else f"{command} </dev/null"


def _inside(finding: Comparison, output: str) -> str:
    """The script arrives on standard input, which works with a remote engine too."""
    script = finding.scenario.script
    steps = [_quoted(["mkdir", "-p", "--", output, str(PurePosixPath(script or ".").parent)])]
    steps += [f"cat >{_quoted([script])}"] if script else []
    return " && ".join([*steps, f"exec {_quoted(plain_command(finding.scenario.command))}"])


def _fed(command: str, text: str) -> str:
    """`command`, with `text` as a here-document that nothing in the text can end."""
    text = safe(text).removesuffix("\n")
    end = "END" + "_" * max((len(run) + 1 for run in re.findall(r"END(_*)", text)), default=0)
    return f"{command} <<'{end}'\n{text}\n{end}"


def _quoted(words: Sequence[str]) -> str:
    # Cleaning comes first: dropping an escape sequence afterwards could take a quote with it.
    return shlex.join(map(safe, words))


def _tag(finding: Comparison) -> str:
    return f"repro:{_slug(finding.cell.environment)}"


def _slug(name: str) -> str:
    return re.sub(r"[^\w.-]|^[.-]", "_", name, flags=re.ASCII)[:128] or "_"


# The harness commands that lead back to one cell.


def shell_command(cell: CellResult, results: Results) -> str:
    words = ["shell", cell.environment, "--scenario", cell.scenario]
    # What follows `--` is for the scenario's command, which a shell does not run.
    options = takewhile(lambda word: word != "--", results.selector)
    return shlex.join(["harness", *words, *options])


def rerun_command(cell: CellResult, results: Results) -> str:
    words = ["build-and-run", cell.scenario, "--environment", cell.environment]
    environment = results.environments.get(cell.environment)
    if environment and environment.cuda:
        words += ["--device", cell.device]
    return shlex.join(["harness", *words, *results.selector])
