"""The manifest of an image to pin. Only the containerd store keeps one."""

import io
import json
import secrets
import tarfile

import pytest

from harness.runtime.docker.classic_builder import (
    BuildRequest,
    build_image,
    has_containerd_store,
    unify_layer_types,
)
from harness.runtime.docker.container import archive_of
from harness.runtime.docker.transfer import DockerImages


@pytest.mark.engine
def test_copied_layers_get_the_media_type_of_their_manifest(engine):
    if not has_containerd_store(engine):
        pytest.skip("needs Docker's containerd image store")
    base = f"harness-test:{secrets.token_hex(8)}"
    with archive_of({"file": base.encode()}) as root:
        engine.api.import_image_from_data(root.read(), *base.split(":"))
    mixed = build_image(engine, BuildRequest(f"FROM {base}\nCOPY more /\n", {"more": b"more"}))
    uniform = unify_layer_types(engine, mixed)
    try:
        images = DockerImages(engine)
        assert images.identify(uniform).matches(images.identify(mixed))
        with tarfile.open(fileobj=io.BytesIO(b"".join(images.save(uniform)))) as archive:
            (entry,) = json.load(archive.extractfile("index.json"))["manifests"]
            manifest = json.load(archive.extractfile("blobs/" + entry["digest"].replace(":", "/")))
        parts = (manifest, manifest["config"], *manifest["layers"])
        assert len({part["mediaType"].split(".")[1] for part in parts}) == 1  # `docker` or `oci`
    finally:
        for image in (uniform, mixed, base):
            engine.remove_image(image)
