"""Nothing in a matrix can add an instruction to a Dockerfile, or a word to a shell command."""

import json

import pytest

PLACES = [
    *("python: @", "cuda: @", "as_of: @", "base: @", "platform: @", "apt: [@]", "omit: [@]"),
    *("packages: [@]", "packages: {@: 1}", "packages: {a: @}", "overrides: {a: @}"),
    *("conda: [@]", "conda: {a: @}", "env: {@: a}", "variants: {@: }"),
    "indexes: {@: {url: 'http://h', packages: [a]}}",
    "indexes: {i: {url: @, packages: [a]}}",
    "indexes: {i: {url: 'http://h', packages: [@]}}",
]
SUFFIXES = [
    "\nCOPY / /",
    "; id",
    " && id",
    "$(id)",
    "`id`",
    "'",
    '"',
    "\\",
    " --flag",
    "\u2028/",
    "\0",
]


@pytest.mark.parametrize("place", PLACES)
def test_no_value_carries_shell_or_a_new_line(folder, place):
    for start in ("git", "3.11", "http://h/a"):
        for suffix in SUFFIXES:
            keys = place.replace("@", json.dumps(start + suffix))
            assert folder.problems(folder.with_group(keys)), keys


@pytest.mark.parametrize(
    "name", ["..", "../up", "a/b", "/abs", ".hidden", "-rf", "a..b", "A", "a" * 101]
)
def test_a_name_is_safe_as_a_folder(folder, name):
    assert "cannot be a name" in folder.problem(f"environments: {{'{name}': }}")
    text = f"environments: {{e: }}\nscenarios: {{'{name}': {{script: repro.py}}}}"
    assert "cannot be a name" in folder.problem(text)


@pytest.mark.parametrize(
    "url",
    ["https://me:secret@h/simple", "https://secret@h", "https://h/?token=secret", "me:secret@h"],
)
def test_an_index_login_is_refused_and_not_repeated(folder, url):
    problem = folder.problem(folder.with_group(f"indexes: {{i: {{url: '{url}', packages: [a]}}}}"))
    assert "netrc" in problem
    assert "secret" not in problem


@pytest.mark.parametrize(
    ("keys", "field", "meant"),
    [
        ("apt: git g++, libc6=2.36-9", "apt", ("git", "g++", "libc6=2.36-9")),
        ("conda: {a: '>=1, <2', b: '*', c: }", "conda", ("a>=1,<2", "b", "c")),
        (
            "conda: [conda-forge::a=1.0, b 2, libblas=*=*mkl]",
            "conda",
            ("a=1.0", "b=2", "libblas=*=*mkl"),
        ),
        ("platform: aarch64", "platform", "linux/arm64"),
        ("base: localhost:5000/a/b:1.0", "base", "localhost:5000/a/b:1.0"),
        ("env: [A=1=2, B=]", "env", {"A": "1=2", "B": ""}),
        ("env: {A: 1.10, B: no, C: null}", "env", {"A": "1.10", "B": "no", "C": "null"}),
        ('env:\n  A: $(id) `x` "\\ \xe9', "env", {"A": '$(id) `x` "\\ \xe9'}),
    ],
)
def test_values_as_typed(folder, keys, field, meant):
    assert getattr(folder.environment(keys), field) == meant


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('env: {A: "a\\nRUN id"}', "line break"),
        ("env: {CUDA_VERSION: 12.2}", "every GPU"),
        ("env: {NVIDIA_VISIBLE_DEVICES: all}", "`--gpus`"),
        ("env: [HOME]", "NAME=value"),
        ("apt: [git-]", "not a Debian package"),
        ("conda: [nvidia::cudnn]", "only channel"),
        ("conda: {python: 3.9}", "`python` key"),
        ("platform: windows/amd64", "linux/amd64"),
        ("indexes: {i: {url: 'http://h'}}", "needs `packages`"),
        ("project: nowhere", "no file or folder"),
        ("project: .", "pyproject.toml"),
    ],
)
def test_refusals(folder, keys, words):
    assert words in folder.problem(folder.with_group(keys))


def test_a_project_as_pip_spells_it(folder):
    folder.write("setup.py", "")
    project = folder.environment("project: .[test, GPU]").project
    assert (project.path, project.extras) == (folder.path, ("test", "gpu"))
