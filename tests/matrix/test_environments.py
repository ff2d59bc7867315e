import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.matrix.load import parse_matrix


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ("python: 3.10", "e"),
        ("python: [3.10]", "e-3.10"),
        ("python: [3.9, 3.10]\npackages: {a: [1, 2]}", "e-3.9-1 e-3.9-2 e-3.10-1 e-3.10-2"),
        ("packages: {a: [1, 2]}\npython: [3.9, 3.10]", "e-1-3.9 e-1-3.10 e-2-3.9 e-2-3.10"),
        ("packages: {a: [v2.16.1, 2.10, 2.9.x, latest]}", "e-2.16.1 e-2.10 e-2.9 e-latest"),
        ("as_of: [2024/3/20, today]", "e-2024-03-20 e-today"),
        ("cuda: [none, auto, 12.2]", "e-none e-auto e-12.2"),
        ("cuda: 12\ncudnn: [8.9, 9]", "e-8.9 e-9"),
        ("env: {BACKEND: [Torch, jax]}", "e-torch e-jax"),
        ("conda: {mkl: [2023.1]}\noverrides: {a: [1]}", "e-2023.1-1"),
        ("python: [3.8, 3.9]\nvariants: {a: , b: }", "e-3.8-a e-3.8-b e-3.9-a e-3.9-b"),
        ("variants: {a: , b: }\npython: [3.8, 3.9]", "e-a-3.8 e-a-3.9 e-b-3.8 e-b-3.9"),
        ("variants: {a: {python: [3.8, 3.9]}, b: }", "e-a-3.8 e-a-3.9 e-b"),
        ("variants: {a: {python: 2.7}, b: }\npython: [3.8, 3.9]", "e-a e-b-3.8 e-b-3.9"),
        ("python: [3.8, 3.9]\ncuda: [11, 12]\nexclude: ['*-3.8-*', e-3.9-11]", "e-3.9-12"),
    ],
)
def test_names(folder, keys, names):
    assert list(folder.load(folder.with_group(keys)).environments) == names.split()


def test_layers_merge_mappings_by_key_and_replace_the_rest(folder):
    environments = folder.load("""\
        defaults:
          python: [3.9, 3.10]
          as_of: 2024-03-20
          apt: [git]
          packages: {Keras: 2, six: "*"}
        environments:
          plain:
          own:
            python: 3.8
            as_of: null
            apt: [curl]
            packages: {keras: 3, idna: 3}
            variants:
              v: {packages: {idna: 2}}
        """).environments
    assert list(environments) == ["plain-3.9", "plain-3.10", "own-v"]
    own = environments["own-v"]
    assert sorted(map(str, own.packages)) == ["idna==2.*", "keras==3.*", "six"]
    assert (own.python, own.as_of, own.apt) == ("3.8", None, ("curl",))


def test_cudnn_goes_with_cuda_on_an_axis(folder):
    matrix = folder.load(folder.with_group("cuda: [none, 12.2]\ncudnn: 8.9"))
    stacks = [(each.cuda, each.cudnn) for each in matrix.environments.values()]
    assert stacks == [(None, None), ("12.2", "8.9")]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("python: []", "empty list"),
        ("python: [3.9, 3.9]", "Two environments are named `e-3.9`"),
        ("packages: {a: ['<2', 2]}", "`variants`"),
        ("env: {FLAGS: [a/b, c]}", "`variants`"),
        ("env: {FLAGS: ['..']}", "`variants`"),
        (f"env: {{A: [{'a' * 60}], B: [{'b' * 60}]}}", "longer than 100"),
        ("python: [3.8, 3.9]\nexclude: [e-3.7]", "excludes nothing"),
        ("exclude: [e]", "no environments"),
        ("variants: {a: {variants: {b: }}}", "do not nest"),
        ("variants: {Old One: }", "`old-one`"),
        ("cudnn: 8.9", "needs `cuda`"),
        ("packages: {a: 1}\nomit: [A]", "under `omit` too"),
        ("packages: {keras: 2, Keras: 3}", "twice"),
        ("indexes: {a: &i {url: 'http://h', packages: [p]}, b: *i}", "two indexes"),
    ],
)
def test_bad_groups(folder, keys, words):
    assert words in folder.problem(folder.with_group(keys))


def test_groups_cannot_share_a_name(folder):
    problem = folder.problem("environments:\n  e: {python: [3.9]}\n  e-3.9:\n")
    assert "matrix.yaml:3: Two environments are named `e-3.9`" in problem
    assert "matrix.yaml:2" in problem


@given(st.lists(st.lists(st.integers(0, 99), min_size=1, max_size=3, unique=True), max_size=4))
def test_a_group_is_the_product_of_its_axes(tmp_path_factory, axes):
    packages = ", ".join(f"p{place}: {values}" for place, values in enumerate(axes))
    text = f"environments: {{e: {{packages: {{{packages}}}}}}}"
    environments = parse_matrix(text, tmp_path_factory.getbasetemp() / "m.yaml").environments
    assert len(environments) == math.prod(map(len, axes))
    for name, environment in environments.items():
        series = [f"=={value}.*" for value in name.split("-")[1:]]
        assert [package.specifier for package in environment.packages] == series


# Nothing in a matrix can add an instruction to a Dockerfile, or a word to a shell command.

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
def test_wrong_settings_are_refused(folder, keys, words):
    assert words in folder.problem(folder.with_group(keys))


def test_a_project_as_pip_spells_it(folder):
    folder.write("setup.py", "")
    project = folder.environment("project: .[test, GPU]").project
    assert (project.path, project.extras) == (folder.path, ("test", "gpu"))


@pytest.mark.parametrize(
    "name", ["tensorflow", "tensorflow-cpu", "Keras", "torch", "jax", "numpy", "theano"]
)
def test_a_package_among_the_keys_is_pointed_to_its_place(folder, name):
    assert "Put it under `packages`." in folder.problem(folder.with_group(f"{name}: 2.1"))
