"""A small package index, as `ReleaseLookup` sees one."""

from datetime import UTC, datetime
from types import SimpleNamespace

from packaging.version import Version

from harness.intake.propose import ReleaseLookup
from harness.lock.index import Release, ReleaseHistory

_TENSORFLOW = {
    "1.15.0": "2019-10-16 cp37",
    "2.0.0": "2019-09-30 cp37",
    "2.8.0": "2022-02-02 cp39",
    "2.8.2": "2022-05-23 cp39",
    "2.8.4": "2022-11-16 cp39",
    "2.9.0rc1": "2022-04-22 cp310",
    "2.9.0": "2022-05-16 cp310",
    "2.9.1": "2022-05-23 cp310",
    "2.15.0": "2023-11-14 cp311",
}
_RELEASES = {
    **dict.fromkeys(("tensorflow", "tensorflow-gpu", "tensorflow-cpu"), _TENSORFLOW),
    "keras": {"2.15.0": "2023-11-07 py3", "3.0.2": "2023-12-21 py3"},
    "h5py": {"3.7.0": "2022-07-01 cp39"},
    "torch": {"2.0.1": "2023-05-08 cp310", "2.1.0": "2023-10-04 cp310"},
    "torchvision": {"0.16.0": "2023-10-04 cp310"},
}


def _release(name, version, facts):
    day, tag = facts.split()
    uploaded = datetime.fromisoformat(day).replace(tzinfo=UTC)
    filename = f"{name}-{version}-{tag}-none-any.whl"
    file = SimpleNamespace(filename=filename, upload_time=uploaded, is_yanked=False)
    return Release(Version(version), (file,))


def history():
    def releases(name):
        return ReleaseHistory(_release(name, *x) for x in _RELEASES.get(name, {}).items())

    return ReleaseLookup(releases)
