import pytest

from harness.cuda.gpus import parse_gpus
from harness.doctor.diagnose import check_disk, check_gpus
from harness.doctor.findings import Diagnosis, problem


@pytest.mark.parametrize(("gigabytes", "status"), [(100, "ok"), (6, "warning"), (1, "problem")])
def test_disk(gigabytes, status):
    assert check_disk(gigabytes * 10**9).status == status


def test_each_gpu_is_listed():
    host = parse_gpus("0, GPU-a, A100, 550.54, 40960, 8.0\n1, GPU-b, T4, 550.54, 15360, 7.5\n")
    assert [finding.detail for finding in check_gpus(host)][1:] == [
        "550.54",
        "GPU 0 (A100), compute capability 8.0, 40960 MiB",
        "GPU 1 (T4), compute capability 7.5, 15360 MiB",
    ]


def test_a_host_without_a_gpu_is_sound_and_is_told_how_to_get_one():
    findings = tuple(check_gpus(parse_gpus("No devices were found")))
    assert [(each.check, each.status) for each in findings] == [
        ("toolkit", "ok"),
        ("cards", "warning"),
    ]
    assert "nvidia-smi" in findings[1].remedy
    assert Diagnosis(host=findings).sound


def test_the_exit_code_tells_a_bad_image_from_a_bad_host():
    wrong = (problem("any", "It is wrong.", "Mend it."),)
    assert Diagnosis(host=wrong).exit_code == 3
    assert Diagnosis(host=(), findings=wrong).exit_code == 1
