import shlex
import subprocess

from harness.matrix.model import Cell
from harness.report.comparison import Finding
from harness.report.reproduction import is_altered, recipe
from tests.report.samples import cell, environment, scenario

AWKWARD = "it's $(touch ran) `touch ran`\nEND\nEND_\ntouch ran\\\n"
RECORDER = """docker() { printf '%s\\0' "$@" >>calls; cat >>calls; printf '\\1' >>calls; }\n"""


def calls(commands, folder):
    """The arguments and the standard input that a shell gives `docker`, for each call."""
    subprocess.run(["sh", "-ec", RECORDER + commands], cwd=folder, check=True)
    assert not (folder / "ran").exists()
    return [call.split("\0") for call in (folder / "calls").read_text().split("\1")[:-1]]


def test_every_text_reaches_docker_as_it_is(tmp_path):
    record = scenario(
        source=AWKWARD, env={"A": AWKWARD}, command=("python", AWKWARD), attachments=(AWKWARD,)
    )
    finding = Finding(cell(environment=AWKWARD), environment(dockerfile=AWKWARD), record)
    build, run = calls(recipe([finding]), tmp_path)
    assert build[-1] == run[-1] == AWKWARD
    assert f"--env=A={AWKWARD}" in run
    assert f"--volume={tmp_path}/{AWKWARD}:/tmp/work/{AWKWARD}:ro" in run
    assert shlex.split(run[-2])[-2:] == ["python", AWKWARD]
    assert "--network=none" in run


def test_an_input_is_made_first_and_handed_on_in_a_volume(tmp_path):
    producer = Finding(cell("save", "old"), environment(), scenario())
    loading = scenario(input=Cell("save", "old"))
    consumers = [Finding(cell("load", name), environment(), loading) for name in ("old", "new")]
    *builds, save, _, load = calls(recipe(consumers, producer), tmp_path)
    assert len(builds) == 2
    assert {"--volume=repro-save:/exchange", "--env=HARNESS_OUTPUT=/exchange"} < set(save)
    assert {"--volume=repro-save:/exchange:ro", "--env=HARNESS_INPUT=/exchange"} < set(load)


def test_a_gpu_cell_asks_for_a_gpu():
    assert "--gpus=all" in recipe([Finding(cell(device="gpu"), environment(), scenario())])


def test_a_masked_script_is_owned_up_to():
    sources = ["a = 1\r\n", "fetch('https://me:secret@data.test')"]
    findings = [Finding(cell(), environment(), scenario(source=each)) for each in sources]
    assert list(map(is_altered, findings)) == [False, True]
