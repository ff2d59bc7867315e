import pytest
from packaging.version import Version

from harness.cuda.frameworks import Framework
from harness.doctor.image import (
    Ptxas,
    Survey,
    Xla,
    check_import,
    check_libraries,
    check_versions,
    libraries_opened,
)
from harness.lock.model import CudaStack

OURS = "/usr/local/cuda/bin/ptxas"
STACK = CudaStack(cuda="11.6", cudnn="8.4", provider="conda", omit=("cusolver",))
TENSORFLOW = Framework("tensorflow", "tensorflow", Version("2.9.2"))


def test_tensorflow_opens_versioned_names_and_theano_plain_ones():
    opened = libraries_opened(TENSORFLOW, STACK)
    assert {"libcudart.so.11.0", "libcusolver.so.11", "libcudnn.so.8"} <= set(opened)
    assert "libnvrtc.so" in libraries_opened(Framework("theano", "theano", Version("1.0")), STACK)


@pytest.mark.parametrize(
    ("cuda", "cudnn", "statuses"),
    [
        ("11.6", "8.4.1", ["ok", "ok"]),
        ("11.2", "8.4.1", ["problem", "ok"]),
        ("11.6", "8.40.0", ["ok", "problem"]),
        (None, "8.4.1", ["warning", "ok"]),
    ],
)
def test_the_loaded_versions_must_be_the_locked_ones(cuda, cudnn, statuses):
    assert [
        each.status for each in check_versions(Survey(cuda=cuda, cudnn=cudnn), STACK)
    ] == statuses


def test_a_library_that_does_not_load_is_traced_to_omit():
    failures = {"libcudart.so.11.0": None, "libcusolver.so.11": "OSError: libcusolver.so.11: no"}
    [finding] = check_libraries(Survey(libraries=failures), STACK)
    assert (finding.status, finding.remedy) == ("problem", "Take `cusolver` out of `omit`.")


@pytest.mark.parametrize(
    ("failure", "status"),
    [(None, "ok"), ("ImportError: libcuda.so.1: no", "warning"), ("TypeError: no", "problem")],
)
def test_lacking_only_the_driver_is_no_fault_of_the_image(failure, status):
    assert check_import(TENSORFLOW, Survey(import_failure=failure)).status == status


def xla(tensorflow, cuda, flags="", omit=()):
    stack = CudaStack(cuda=cuda, cudnn=None, provider="wheels", omit=omit)
    return Xla(Framework("tensorflow", "tensorflow", Version(tensorflow)), stack, flags)


def survey(on_path=(), in_roots=()):
    return Survey(
        ptxas_on_path=[Ptxas(path=path, version=version) for path, version in on_path],
        ptxas_in_roots=[Ptxas(path=path, version=version) for path, version in in_roots],
    )


SHADOWED = survey([("/usr/bin/ptxas", "11.5.119")], [(OURS, "12.5.82")])


def test_an_old_ptxas_on_the_path_shadows_a_good_one():
    finding = xla("2.15.0", "12.2").check_ptxas(SHADOWED)
    assert finding.status == "problem"
    assert "/usr/bin/ptxas is 11.5.119" in finding.detail
    assert "Unsupported .version 7.8; current version is '7.5'" in finding.detail


@pytest.mark.parametrize(("tensorflow", "cuda"), [("2.18.0", "12.5"), ("2.2.0", "10.1")])
def test_other_releases_pass_over_it(tensorflow, cuda):
    finding = xla(tensorflow, cuda).check_ptxas(SHADOWED)
    assert (finding.status, finding.detail) == ("ok", f"{OURS} is 12.5.82")


@pytest.mark.parametrize(
    ("tensorflow", "cuda", "version", "status"),
    [
        ("2.9.2", "11.6", "11.8.89", "ok"),
        ("2.9.2", "11.6", "11.5.119", "warning"),
        ("2.9.2", "11.6", "10.1.243", "problem"),
        ("2.16.1", "12.3", "12.3.103", "problem"),
        ("2.18.0", "12.5", "11.7.99", "problem"),
        ("2.16.1", "12.3", None, "problem"),
        ("2.2.0", "10.1", None, "warning"),
    ],
)
def test_what_is_new_enough_depends_on_the_release(tensorflow, cuda, version, status):
    finding = xla(tensorflow, cuda).check_ptxas(survey([(OURS, version)]))
    assert finding.status == status
    assert bool(finding.remedy) is (status != "ok")


def test_old_releases_do_not_search_the_wheels():
    assert xla("2.9.2", "11.6").roots == ["/usr/local/cuda-11.2", "/usr/local/cuda"]
    assert "{site}/nvidia/cuda_nvcc" in xla("2.16.1", "12.3").roots


def test_the_flag_is_searched_first():
    flags = "--xla_dump_to=/tmp --xla_gpu_cuda_data_dir=/opt/mine --xla_gpu_autotune_level=0"
    assert xla("2.9.2", "11.6", flags).roots[0] == "/opt/mine"


def test_a_hidden_libdevice_is_named_with_its_symptom_and_remedy():
    hiding = xla("2.9.2", "11.6", omit=("libdevice",))
    finding = hiding.check_libdevice(Survey(roots=hiding.roots))
    assert finding.status == "problem"
    assert "JIT compilation failed" in finding.detail
    assert finding.remedy == "Take `libdevice` out of `omit`."
