from itertools import pairwise

import pytest
from packaging.version import Version

from harness.cuda import tables
from harness.cuda.frameworks import Framework
from harness.cuda.versions import known_pair


def test_drivers_and_ptx_never_fall_as_cuda_rises():
    for older, newer in pairwise(tables.toolkits()):
        assert older.driver < newer.driver
        assert older.floor <= newer.floor <= newer.driver
        assert older.ptx <= newer.ptx
        assert older.capabilities.highest <= newer.capabilities.highest


@pytest.mark.parametrize(
    ("release", "cuda", "cudnn"),
    [
        ("1.15.5", "10.0", "7.4"),
        ("2.2.0", "10.1", "7.6"),
        ("2.4.0rc1", "11.0", "8.0"),
        ("2.9.2", "11.2", "8.1"),
        ("2.11.1", "11.2", "8.1"),
        ("2.15.0.post1", "12.2", "8.9"),
        ("2.21.7", "12.5", "9.3"),
    ],
)
def test_any_release_of_a_tensorflow_series_has_its_row(release, cuda, cudnn):
    framework = Framework("tensorflow", "tensorflow", Version(release))
    assert known_pair(framework) == tables.CudaPair(Version(cuda), Version(cudnn))


def test_the_tables_do_not_guess_at_a_later_tensorflow():
    assert known_pair(Framework("tensorflow", "tensorflow", Version("2.22.0"))) is None


def test_a_later_minor_version_inherits_and_a_later_major_does_not():
    assert tables.toolkit(Version("13.40")).floor == Version("580")
    assert tables.sonames(Version("13.40"))["cudart"] == "libcudart.so.13"
    assert tables.toolkit(Version("40.0")) is None
    assert tables.sonames(Version("40.0")) == {}


@pytest.mark.parametrize(
    ("version", "prefix", "expected"),
    [("11.2.2", "11.2", True), ("12.0", "12", True), ("9.10", "9.1", False), ("12", "12.0", True)],
)
def test_within_compares_whole_numbers(version, prefix, expected):
    assert tables.within(Version(version), Version(prefix)) is expected
