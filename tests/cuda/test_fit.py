import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.cuda import tables
from harness.cuda.gpus import Gpu, caveat, incompatibility

TENSORFLOW = {"tensorflow": "2.9.2"}


def card(capability):
    return Gpu("0", "GPU-0", "Test card", capability)


@pytest.mark.parametrize(
    ("cuda", "cudnn", "versions", "capability", "driver", "said"),
    [
        ("12.3", "8.9", TENSORFLOW, "8.6", "470.82.01", "needs driver 525.60.13"),
        ("12.3", "8.9", TENSORFLOW, None, "470.82.01", "or use CUDA 11.8 or older"),
        ("13.0", "9.12", {}, "7.0", "580.65.06", "Use CUDA 9.2 to 12.9"),
        ("12.9", "9.11", {}, "6.1", "575.57", "cuDNN 9.11 starts at 7.0"),
        ("10.1", "7.6", TENSORFLOW, "8.6", "550.54", "could not be trusted"),
        ("11.7", "8.5", {"torch": "1.13.1"}, "9.0", "550.54", "torch 1.13.1 on CUDA 11.7 has no"),
        ("9.2", None, {"theano": "1.0.5"}, "7.5", "550.54", "theano 1.0.5 on CUDA 9.2 has no"),
        ("10.1", "7.6", TENSORFLOW, "7.0", "418.39", "omit: [ptxas]"),
    ],
)
def test_what_cannot_work_is_explained(cuda, cudnn, versions, capability, driver, said):
    assert said in incompatibility(cuda, cudnn, versions, card(capability), driver)


@pytest.mark.parametrize(
    ("cuda", "cudnn", "versions", "capability", "driver"),
    [
        ("11.6", "8.4", TENSORFLOW, "8.6", "450.80.02"),
        ("11.2", "8.1", TENSORFLOW, "9.0", "550.54"),
        ("11.7", "8.5", {"torch": "1.13.1"}, "8.9", "550.54"),
        ("12.3", "8.9", TENSORFLOW, None, None),
        ("13.40", "9.40", {"torch": "3.0"}, "15.0", "700.1"),
        ("40.0", None, {}, "8.6", "550.54"),
    ],
)
def test_what_may_work_is_let_through(cuda, cudnn, versions, capability, driver):
    assert incompatibility(cuda, cudnn, versions, card(capability), driver) is None


def test_an_old_driver_serves_an_image_without_ptxas():
    assert incompatibility("10.1", "7.6", TENSORFLOW, card("7.0"), "418.39", omit=["ptxas"]) is None


@given(st.sampled_from(tables.toolkits()), st.integers(380, 700), st.integers(1, 200))
def test_a_newer_driver_never_makes_things_worse(toolkit, driver, newer_by):
    def fits(number):
        return not incompatibility(
            str(toolkit.series), None, TENSORFLOW, card("7.5"), f"{number}.10"
        )

    assert fits(driver + newer_by) >= fits(driver)


def test_caveats_tell_of_slow_starts_and_old_drivers():
    assert "compile every kernel" in caveat("11.2", card("9.0"), "550.54")
    assert "minor-version compatibility" in caveat("12.3", card("8.6"), "525.60.13")
    assert caveat("12.3", card("8.6"), "550.54") is None
