# Add conda-forge packages to /opt/env. Each line of the input is `SUBDIR/FILE SHA256`.
import asyncio
import glob
import os
import sys
import tempfile

sys.path.insert(0, "/opt/harness/tools")
import rattler as r

url = os.environ.get("CONDA_FORGE_URL") or r.Channel("conda-forge").base_url
kept = map(r.PrefixRecord.from_path, glob.glob("/opt/env/conda-meta/*.json"))
records = {record.name.normalized: record for record in kept}
for path, sha256 in map(str.split, sys.stdin):
    subdir, file = path.split("/")
    name, version, build = file.replace(".tar.bz2", "").replace(".conda", "").rsplit("-", 2)
    about = r.PackageRecord(name, version, r.BuildString(build), 0, subdir)
    about.sha256 = bytes.fromhex(sha256)
    records[name] = r.RepoDataRecord(about, file, url + path, url)
with tempfile.TemporaryDirectory() as cache:
    options = {"show_progress": False, "client": r.Client.default_client()}
    asyncio.run(r.install(list(records.values()), "/opt/env", cache, **options))
# Skip the interpreter's shutdown, which races with rattler's threads.
os._exit(0)
