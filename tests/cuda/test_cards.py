from dataclasses import replace

import pytest

from harness.cuda.gpus import Gpu, explain, parse_gpus, pick
from harness.errors import EngineError, UsageError
from harness.runtime.docker import gpus as cards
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

        monkeypatch.setattr(cards, "run_once", run_once)
        return find_gpus(None, "base", wanted)

    return find


def test_reads_cards_with_commas_and_missing_values():
    host = parse_gpus(LISTING)
    assert host.driver == "550.54.15"
    assert host.cards == (
        Gpu("0", "GPU-aaaa", "NVIDIA GeForce RTX 3090", "8.6", 24576),
        Gpu("1", "GPU-bbbb", "Graphics Device, Rev. 2"),
    )


def test_reads_a_driver_that_knows_no_compute_capability():
    output = 'Field "compute_cap" is not a valid field\n\n0, GPU-a, Tesla K80, 470.82, 11441\n'
    assert parse_gpus(output).cards == (Gpu("0", "GPU-a", "Tesla K80", None, 11441),)


def test_a_card_that_is_named_twice_is_picked_once():
    assert [card.index for card in pick(parse_gpus(LISTING), ["GPU-bbbb", "1"]).cards] == ["1"]


def test_an_unknown_card_is_refused_with_the_choices():
    with pytest.raises(UsageError, match=r"(?s)names 2.*GPU 0 \(NVIDIA GeForce RTX 3090\)"):
        pick(parse_gpus(LISTING), ["2"])


def test_a_request_names_cards_as_its_route_does():
    host = parse_gpus(LISTING)
    assert request_for(host.cards[1:], cdi=False) == GpuRequest(("1",))
    request = request_for(host.cards[1:], cdi=True).for_docker()
    assert (request["Driver"], request["DeviceIDs"]) == ("cdi", ["nvidia.com/gpu=1"])
    assert not request["Count"]


@pytest.mark.parametrize("by_hook", [NO_TOOLKIT, IGNORED])
def test_cdi_is_tried_where_the_hook_gives_nothing(found, by_hook):
    host = found(by_hook, Completed(0, LISTING.encode(), b""), ["1"])
    assert host.cdi
    assert [card.uuid for card in host.cards] == ["GPU-bbbb"]


def test_an_engine_that_drops_the_request_has_no_gpu(found):
    assert "ignored the request" in found(IGNORED, NO_CDI, ["0"]).absence


def test_a_toolkit_without_nvidia_smi_leaves_the_question_to_the_probe(found):
    host = found(replace(IGNORED, stdout=b"granted=all\n"), NO_CDI, ["3"])
    assert ([card.index for card in host.cards], host.driver) == (["3"], None)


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
