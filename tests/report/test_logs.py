import os

import pytest

from harness.report.merge import copy_log, read_log
from tests.report.samples import cell


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "private").write_text("not for reports")
    (folder := tmp_path / "results").mkdir()
    (folder / "link").symlink_to(tmp_path / "private")
    (folder / "up").symlink_to(tmp_path)
    (folder / "loop").symlink_to("loop")
    os.mkfifo(folder / "pipe")
    return folder


@pytest.mark.parametrize(
    "log", ["../private", "{}/private", "link", "up/private", "loop", "pipe", ".", "\0", "x" * 999]
)
def test_only_plain_files_within_the_folder_are_read(folder, tmp_path, log):
    log = log.format(tmp_path)
    assert read_log(folder, log, 1000) is None
    assert copy_log(cell(log=log), folder, tmp_path / "merged") is None


def test_a_long_log_keeps_whole_lines_from_both_ends(folder):
    (folder / "log").write_text("".join(f"line {n}\n" for n in range(10_000)))
    lines = read_log(folder, "log", 400).splitlines()
    assert (lines[0], lines[-1]) == ("line 0", "line 9999")
    (note,) = (line for line in lines if not line.startswith("line "))
    kept = "\n".join(line for line in lines if line != note)
    assert len(kept) <= 400
    assert note == f"[... {(folder / 'log').stat().st_size - len(kept):,} bytes left out ...]"


def test_a_copy_stays_in_its_folder_whatever_the_cell_is_called(folder, tmp_path):
    (folder / "log").write_bytes(b"\xff raw")
    log = copy_log(cell("../..", "/etc", log="log"), folder, tmp_path / "merged")
    assert list((tmp_path / "merged/logs").iterdir()) == [tmp_path / "merged" / log]
    assert (tmp_path / "merged" / log).read_bytes() == b"\xff raw"
