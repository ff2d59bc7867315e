import json


def test_json_lists_environments_and_cells(folder, full_matrix, harness_cli):
    folder.write("matrix.yaml", full_matrix.replace("  python: 3.10\n", ""))
    folder.write("images/tf-2.15.1/lock.json", '{"python": "3.11.9"}')
    folder.write("images/tf-2.16.1/lock.json", "[")
    done = harness_cli("plan", "save", "-e", "tf-2.16.1", "--json", cwd=folder.path)
    plan = json.loads(done.stdout)
    pythons = {each["name"]: each["python"] for each in plan["environments"]}
    assert pythons == {"tf-2.15.1": "3.11.9", "tf-2.16.1": None}
    assert plan["cells"] == [
        {"scenario": "save", "environment": "tf-2.15.1", "expected": "pass"},
        {"scenario": "save", "environment": "tf-2.16.1", "expected": "fail"},
    ]


def test_shards_share_out_the_cells(folder, harness_cli):
    folder.write("matrix.yaml", folder.with_scenario("repeat: 1"))
    runs = [harness_cli("plan", "--shard", f"{n}/2", "--json", cwd=folder.path) for n in (1, 2)]
    names = [cell["environment"] for run in runs for cell in json.loads(run.stdout)["cells"]]
    assert sorted(names) == ["new-1", "new-2", "old"]


def test_the_table_shows_idle_environments_and_warns_of_gaps(folder, harness_cli):
    folder.write("matrix.yaml", folder.with_group("packages: {keras: FILL-ME}"))
    done = harness_cli("plan", cwd=folder.path)
    assert done.returncode == 0
    assert done.stdout.splitlines()[1].split() == ["e", "auto", "-", "keras"]
    assert done.stdout.endswith("0 cells, 1 environment\n")
    assert "matrix.yaml:3: the version of keras is still FILL-ME" in done.stderr


def test_a_bad_file_exits_2(folder, harness_cli):
    folder.write("matrix.yaml", folder.with_group("pyhton: 3.11"))
    done = harness_cli("plan", "--json", cwd=folder.path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "matrix.yaml:3" in done.stderr
    assert "Traceback" not in done.stderr


def test_nothing_heavy_is_imported(folder, full_matrix, harness_cli, monkeypatch):
    folder.write("matrix.yaml", full_matrix)
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    lines = harness_cli("plan", cwd=folder.path).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "harness.matrix.load" in imported
    assert not imported & {"docker", "jinja2", "rattler", "requests", "rich", "scipy"}
