import pytest

from harness import frameworks
from harness.cuda.in_image import probe


def test_every_framework_with_gpu_support_has_a_probe():
    assert set(probe.FRAMEWORKS) == set(frameworks.GPU_SUPPORT)
    for name in probe.FRAMEWORKS:
        assert callable(getattr(probe, f"{name}_gpus"))
        assert callable(getattr(probe, f"{name}_compute"))


def test_a_build_belongs_to_its_package_and_a_fork_does_not():
    assert frameworks.family("tf-nightly-gpu") == "tensorflow"
    assert frameworks.family("theano-pymc") == "theano-pymc"
    assert frameworks.family("six") == "six"


def test_builds_and_forks_conflict_over_their_module():
    conflicts = frameworks.conflicts()
    assert set(conflicts) == {"tensorflow", "keras", "theano", "cv2", "onnxruntime"}
    assert conflicts["cv2"] == ["opencv-contrib-python", "opencv-python", "opencv-python-headless"]


@pytest.mark.parametrize(
    ("name", "large", "numerical"),
    [
        ("tf-nightly", True, True),
        ("jaxlib", True, True),
        ("torchvision", False, True),
        ("paddlepaddle-gpu", True, False),
        ("six", False, False),
    ],
)
def test_large_and_numerical_packages(name, large, numerical):
    assert (frameworks.is_large(name), frameworks.is_numerical(name)) == (large, numerical)
