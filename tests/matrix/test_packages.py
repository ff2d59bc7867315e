import pytest


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("{a: 2.15.1}", "a==2.15.1"),
        ("{a: V2.15.1}", "a==2.15.1"),
        ("{a: 2.10}", "a==2.10.*"),
        ("{a: 2}", "a==2.*"),
        ("{a: 2.9.x}", "a==2.9.*"),
        ("{a: 2.9.1.*}", "a==2.9.1.*"),
        ("{a: ==2.10}", "a==2.10"),
        ("{a: 2.16.0-RC0}", "a==2.16.0rc0"),
        ("{a: 1.12.1+cu113}", "a==1.12.1+cu113"),
        ("{a: '>= 1.2, < 2'}", "a<2,>=1.2"),
        ("{a: '*'}", "a"),
        ("{a: }", "a"),
        ("{a: Latest}", "a (latest)"),
        ("{'Jax[CUDA_12]': 0.4.30}", "jax[cuda-12]==0.4.30"),
        ("{a==1.0}", "a==1.0"),
        ("[Theano_PyMC==1.1, 'b>=1,<2', c]", "theano-pymc==1.1 | b<2,>=1 | c"),
        ("[a=1.2, b 1.2.3, c==latest, d: 4]", "a==1.2.* | b==1.2.3 | c (latest) | d==4.*"),
        ("a == 1.0", "a==1.0"),
        ("['a; python_version < \"3\"']", 'a ; python_version < "3"'),
    ],
)
def test_packages_as_typed(folder, typed, meant):
    assert " | ".join(map(str, folder.environment(f"packages: {typed}").packages)) == meant


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("{a: '2,16,1'}", "`2.16.1`?"),
        ("{a: '1.26, 2.0'}", "`[1.26, 2.0]`"),
        ("{a: 1.26, 2.0}", "in brackets"),
        ("{a: newest}", "not a version"),
        ("{a: '===1;b'}", "not a version"),
        ("{a: {version: 1}}", "found a mapping"),
        ("{a==1: 2}", "has a version already"),
        ("[a>=1,<2]", "use quotes"),
        ("['a @ https://example.org/a.whl']", "cannot be locked"),
        ("[./mine]", "`project`"),
        ("[--pre]", "not a requirement"),
    ],
)
def test_bad_packages(folder, typed, words):
    assert words in folder.problem(folder.with_group(f"packages: {typed}"))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("3.10", "3.10"),
        ("Python 3.11.7", "3.11.7"),
        ("3.9.x", "3.9"),
        ("2.7", "2.7"),
        ("'*'", None),
    ],
)
def test_python_as_typed(folder, typed, meant):
    assert folder.environment(f"python: {typed}").python == meant


@pytest.mark.parametrize(
    ("typed", "words"), [("3.1", "`3.10`?"), ("2.6", "Use 2.7"), ("3,11", "like `3.11`")]
)
def test_bad_python(folder, typed, words):
    assert words in folder.problem(folder.with_group(f"python: {typed}"))
