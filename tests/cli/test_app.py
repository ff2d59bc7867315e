import subprocess
import sys


def test_start_up_imports_nothing_that_only_some_commands_need():
    script = "import sys, harness.cli.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"docker", "pydantic", "rich.console", "harness.pipeline"} & set(loaded)
