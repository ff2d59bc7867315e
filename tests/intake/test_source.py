import gzip
import io

import pytest

from harness.errors import BadFile
from harness.intake.source import MAX_BYTES, read_file, read_stream

TEXT = "Caf\xe9 crashes\n\nKeras 3.1.0 \u2013 as shown\n"


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"]
)
def test_reads_what_editors_save(encoding):
    assert read_stream(io.BytesIO(TEXT.encode(encoding)), "report").text == TEXT


def test_one_stray_byte_spoils_only_itself():
    assert read_stream(io.BytesIO(TEXT.encode() + b"\xff"), "report").text == TEXT + "\ufffd"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b" \n\n", "empty"),
        (b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR" + bytes(range(256)), "binary"),
        (gzip.compress(TEXT.encode(), mtime=0), "binary"),
        (b"%PDF-1.7\n", "binary"),
        (bytes(4096), "binary"),
    ],
    ids=["nothing", "blank", "png", "gzip", "pdf", "zeros"],
)
def test_refuses_what_is_no_report(content, cause):
    with pytest.raises(BadFile, match=f"^report: .*{cause}"):
        read_stream(io.BytesIO(content), "report")


def test_a_huge_log_is_refused_without_being_read():
    log = io.BytesIO(b"step 1: loss 0.5\n" * (3 * MAX_BYTES // 17))
    with pytest.raises(BadFile, match="too large"):
        read_stream(log, "log")
    assert log.tell() == MAX_BYTES + 1


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    for path in (tmp_path / "absent.txt", tmp_path):
        with pytest.raises(BadFile, match=f"{path}: cannot read"):
            read_file(path)


def test_a_stray_nul_does_not_make_text_binary():
    assert read_stream(io.BytesIO(b"Keras\x00 3.1.0 fails"), "report").text.endswith("fails")
