name: Test

# This is the only workflow that runs a fork's code, so it stays on hosted runners.
on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: make test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Allow the user namespaces that bubblewrap needs
        run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      # Not .ci/run, whose `make test-hosts` needs Debian.
      - run: make test
      - run: make test-slow

  macos:
    name: Tests that need no engine, on macOS
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          version: "0.13.15" # as in pyproject.toml
          enable-cache: false
      # Not `make test`, which installs Debian's packages. tests/conftest.py skips what needs Linux.
      - run: |
          uv venv --python 3.11
          uv pip install --editable '.[dev]'
          source .venv/bin/activate
          pytest --numprocesses=auto --dist=loadfile -m 'not engine and not gpu'
