import pytest
from packaging.version import Version

from harness.cuda.frameworks import Framework
from harness.doctor.image import Survey, importing, libraries, libraries_opened, versions
from harness.lock.model import CudaStack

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
    assert [each.status for each in versions(Survey(cuda=cuda, cudnn=cudnn), STACK)] == statuses


def test_a_library_that_does_not_load_is_traced_to_omit():
    failures = {"libcudart.so.11.0": None, "libcusolver.so.11": "OSError: libcusolver.so.11: no"}
    [finding] = libraries(Survey(libraries=failures), STACK)
    assert (finding.status, finding.remedy) == ("problem", "Take `cusolver` out of `omit`.")


@pytest.mark.parametrize(
    ("failure", "status"),
    [(None, "ok"), ("ImportError: libcuda.so.1: no", "warning"), ("TypeError: no", "problem")],
)
def test_lacking_only_the_driver_is_no_fault_of_the_image(failure, status):
    assert importing(TENSORFLOW, Survey(import_failure=failure)).status == status
