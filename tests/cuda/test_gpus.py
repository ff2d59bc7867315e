from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.cuda import tables
from harness.cuda.gpus import Gpu, caveat, explain, incompatibility, parse_gpus, pick
from harness.errors import EngineError, UsageError
from harness.runtime.docker import gpus as docker_gpus
from harness.runtime.docker.container import Completed, GpuRequest
from harness.runtime.docker.gpus import find_gpus, request_for

LISTING = """granted=all
0, GPU-aaaa, NVIDIA GeForce RTX 3090, 550.54.15, 24576, 8.6
1, GPU-bbbb, Graphics Device, Rev. 2, 550.54.15, [N/A], [Not Supported]
"""
NO_TOOLKIT = EngineError('could not select device driver "" with capabilities: [[gpu]]')
NO_CDI = EngineError('could not select device driver "cdi" with capabilities: []')
IGNORED = Completed(127, b"granted=\n", b"sh: 3: nvidia-smi: not found")


@pytest.fixture
def found(monkeypatch):
    """`find_gpus` on an engine that answers each route as told."""

    def find(by_hook, by_cdi, wanted=()):
        def run_once(engine, spec):
            answer = by_cdi if spec.gpus.cdi else by_hook
            if isinstance(answer, Exception):
                raise answer
            return answer

        monkeypatch.setattr(docker_gpus, "run_once", run_once)
        return find_gpus(None, "base", wanted)

    return find


def test_reads_gpus_with_commas_and_missing_values():
    host = parse_gpus(LISTING)
    assert host.driver == "550.54.15"
    assert host.gpus == (
        Gpu("0", "GPU-aaaa", "NVIDIA GeForce RTX 3090", "8.6", 24576),
        Gpu("1", "GPU-bbbb", "Graphics Device, Rev. 2"),
    )


def test_reads_a_driver_that_knows_no_compute_capability():
    output = 'Field "compute_cap" is not a valid field\n\n0, GPU-a, Tesla K80, 470.82, 11441\n'
    assert parse_gpus(output).gpus == (Gpu("0", "GPU-a", "Tesla K80", None, 11441),)


def test_a_gpu_that_is_named_twice_is_picked_once():
    assert [gpu.index for gpu in pick(parse_gpus(LISTING), ["GPU-bbbb", "1"]).gpus] == ["1"]


def test_an_unknown_gpu_is_refused_with_the_choices():
    with pytest.raises(UsageError, match=r"(?s)names 2.*GPU 0 \(NVIDIA GeForce RTX 3090\)"):
        pick(parse_gpus(LISTING), ["2"])


def test_a_request_names_gpus_as_its_route_does():
    host = parse_gpus(LISTING)
    assert request_for(host.gpus[1:], cdi=False) == GpuRequest(("1",))
    request = request_for(host.gpus[1:], cdi=True).for_docker()
    assert (request["Driver"], request["DeviceIDs"]) == ("cdi", ["nvidia.com/gpu=1"])
    assert not request["Count"]


@pytest.mark.parametrize("by_hook", [NO_TOOLKIT, IGNORED])
def test_cdi_is_tried_where_the_hook_gives_nothing(found, by_hook):
    host = found(by_hook, Completed(0, LISTING.encode(), b""), ["1"])
    assert host.cdi
    assert [gpu.uuid for gpu in host.gpus] == ["GPU-bbbb"]


def test_an_engine_that_drops_the_request_has_no_gpu(found):
    assert "ignored the request" in found(IGNORED, NO_CDI, ["0"]).absence


def test_a_toolkit_without_nvidia_smi_leaves_the_question_to_the_probe(found):
    host = found(replace(IGNORED, stdout=b"granted=all\n"), NO_CDI, ["3"])
    assert ([gpu.index for gpu in host.gpus], host.driver) == (["3"], None)


def test_a_broken_engine_is_not_a_host_without_a_gpu(found):
    full = EngineError("Docker refused to create a container: no space left on device")
    with pytest.raises(EngineError, match="no space"):
        found(full, full)


@pytest.mark.parametrize(
    ("said", "part"),
    [
        (NO_TOOLKIT.cause, "toolkit"),
        ("failed to discover GPU vendor from CDI: no known GPU vendor found", "toolkit"),
        ("initialization error: load library failed: libnvidia-ml.so.1", "driver"),
        ("Failed to initialize NVML: Driver/library version mismatch", "driver"),
        ("No devices were found", "cards"),
    ],
)
def test_each_known_message_blames_its_part(said, part):
    assert explain(said).part == part
    assert said not in explain(said).cause


def test_an_unknown_message_is_quoted():
    assert explain("granted=all\nthe bus is on fire").cause.endswith(": the bus is on fire")


TENSORFLOW = {"tensorflow": "2.9.2"}


def gpu(capability):
    return Gpu("0", "GPU-0", "Test gpu", capability)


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
    assert said in incompatibility(cuda, cudnn, versions, gpu(capability), driver)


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
    assert incompatibility(cuda, cudnn, versions, gpu(capability), driver) is None


def test_an_old_driver_serves_an_image_without_ptxas():
    assert incompatibility("10.1", "7.6", TENSORFLOW, gpu("7.0"), "418.39", omit=["ptxas"]) is None


@given(st.sampled_from(tables.toolkits()), st.integers(380, 700), st.integers(1, 200))
def test_a_newer_driver_never_makes_things_worse(toolkit, driver, newer_by):
    def fits(number):
        return not incompatibility(
            str(toolkit.series), None, TENSORFLOW, gpu("7.5"), f"{number}.10"
        )

    assert fits(driver + newer_by) >= fits(driver)


def test_caveats_tell_of_slow_starts_and_old_drivers():
    assert "compile every kernel" in caveat("11.2", gpu("9.0"), "550.54")
    assert "minor-version compatibility" in caveat("12.3", gpu("8.6"), "525.60.13")
    assert caveat("12.3", gpu("8.6"), "550.54") is None
