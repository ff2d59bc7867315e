import json

import pytest


@pytest.mark.engine
def test_a_real_fix_is_found_with_no_matrix_file(harness_cli, tmp_path):
    (tmp_path / "bug.py").write_text("import six\nsix.ensure_str(b'text')\n")
    ends = "--good", "six==1.13.0", "--bad", "six==1.11.0"
    done = harness_cli(
        "bisect", "--script", "bug.py", "--python", "3.11", *ends, "--json", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout)
    [culprit] = answer["culprits"]
    assert (answer["outcome"], culprit["good"], culprit["bad"]) == ("exact", "1.12.0", "1.11.0")
    assert "no attribute 'ensure_str'" in (tmp_path / "results/bisect/bisect.md").read_text()
    assert not (tmp_path / "images").exists()
