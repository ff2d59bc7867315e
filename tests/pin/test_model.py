import pytest

from harness.errors import UsageError
from harness.pin.model import Destination, tag_for


@pytest.mark.parametrize(
    ("text", "repository", "tag"),
    [
        ("team/model", "team/model", None),
        ("localhost:5000/model", "localhost:5000/model", None),
        ("[::1]:5000/a/b_c:V1.0", "[::1]:5000/a/b_c", "V1.0"),
        ("Registry.example.com/team/model:prod", "Registry.example.com/team/model", "prod"),
    ],
)
def test_a_port_is_not_taken_for_a_tag(text, repository, tag):
    assert Destination.parse(text) == Destination(repository, tag)


@pytest.mark.parametrize(
    "text",
    ["", "https://example.com/a", "example.com/Team", "a/b:", "a/b/", f"a/b@sha256:{'0' * 64}"],
)
def test_what_docker_would_reject_is_refused_before_any_run(text):
    with pytest.raises(UsageError, match="HOST/NAME"):
        Destination.parse(text)


def test_a_tag_fits_dockers_limit_and_tells_images_apart():
    first, second = (tag_for("e" * 200, f"sha256:{digit * 64}") for digit in "01")
    assert first != second
    assert len(first) <= 128
