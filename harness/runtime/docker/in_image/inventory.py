"""Print what is installed in this image, as JSON."""

import collections
import csv
import glob
import importlib.metadata
import json
import os
import re
import subprocess
import sys

MODULE = re.compile(r"^(?!\.\.|(tests?|docs?|examples?|benchmarks?|scripts)/).*\.(py|so[.\d]*)$")


def output(*command):
    return subprocess.check_output(command, text=True).strip()


def normalised(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def main():
    ask = "import platform, sysconfig as s; print(platform.python_version()+' '+s.get_path('purelib'))"  # noqa: E501
    python, site = output("/opt/env/bin/python", "-S", "-c", ask).split()
    records = [json.load(open(path)) for path in glob.glob("/opt/env/conda-meta/*.json")]
    conda_files = {path for record in records for path in record["files"] if "-info" in path}
    from_conda = {path.split("site-packages/")[-1].split("/")[0] for path in conda_files}
    packages, conda_packages, owners = {}, [], collections.defaultdict(dict)
    # conda's come first, so that a wheel that replaced one has the last word.
    for path in sorted(glob.glob(site + "/*-info"), key=lambda path: "dist-info" in path):
        distribution = importlib.metadata.Distribution.at(path)
        if not distribution.metadata["Name"]:
            continue
        name = normalised(distribution.metadata["Name"])
        packages[name] = distribution.version
        if os.path.basename(path) in from_conda:
            conda_packages.append(name)
            continue
        for file, digest, *_ in csv.reader((distribution.read_text("RECORD") or "").splitlines()):
            if MODULE.match(file) and not file.endswith("__init__.py"):
                owners[file][name] = digest
    clashes = {
        " ".join(sorted(claims)): file
        for file, claims in owners.items()
        if len(set(claims.values())) > 1
    }
    listing = output("dpkg-query", "-W", "-f", "${Package} ${Version}\\n").splitlines()
    inventory = {
        "python": python,
        "packages": dict(sorted(packages.items())),
        "from_conda": conda_packages,
        "conda": {record["name"]: record["version"] for record in records},
        "debian": dict(line.split() for line in listing if " " in line.strip()),
        "clashes": clashes,
    }
    json.dump(inventory, sys.stdout)


main()
