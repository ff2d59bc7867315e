import textwrap

import pytest

from tests.intake.reading import read

CODE = "import numpy as np\nfor n in (1, 2):\n    print(np.ones(n))\n"


@pytest.mark.parametrize(
    "pasted",
    [
        f"```python\n{CODE}```",
        f"```shell\n{CODE}```",
        f"~~~\n{CODE}~~~",
        f"Run this: ```\n{CODE.rstrip()}``` and see.",
        f"```{CODE}```",
        f"```py\n{CODE}",
        f"`{CODE.rstrip()}`",
        f"Code to reproduce\n\n{CODE}\nRelevant log output\n\nNo response",
        f"Like so:\n\n{textwrap.indent(CODE, '    ')}\nThat is all.",
        textwrap.indent(f"```\n{CODE}```", "> "),
        f"```\n!pip install numpy\n%matplotlib inline\n{CODE}```",
        f"```\n$ cat bug.py\n{CODE}$ python bug.py\n[1.]\n[1. 1.]\n```",
        f'```python\n{CODE}Traceback (most recent call last):\n  File "a", line 1\n    f(1)\n```',
        ">>> import numpy as np\n>>> for n in (1, 2):\n...     print(np.ones(n))\n...\n[1.]",
        "```\nIn [1]: import numpy as np\nIn [2]: for n in (1, 2):\n   ...:     print(np.ones(n))\n"
        "Out[2]: array([1.])\n```",
        f"```python\n{CODE}```".replace("\n", "\r\n").replace("    ", "\xa0" * 4),
        f"```python\n{CODE}```\nAs a workaround:\n```python\nnp.zeros(1)\nnp.zeros(2)\n```",
        f"```python\nimport numpy\nprint(numpy.__version__)\n```\nThen:\n```python\n{CODE}```",
        f"This works:\n```\nimport numpy\nnumpy.zeros(1)\n```\nThis does not:\n```\n{CODE}```",
        f"```bash\npython - <<EOF\n{CODE}EOF\n```",
    ],
)
def test_finds_the_code_and_nothing_else(pasted):
    script = read(f"A title\n\n{pasted}").script
    assert (script.code, script.problems) == (CODE, ())


def test_unfenced_code_is_not_cut_short_by_lines_that_resemble_prose():
    code = (
        "import six\nrow = dict(name = six.b, size = 2) or None\nrow\nprint(row, end = 'a b c')\n"
    )
    assert read(f"A title\n\n{code}\nThat is all.").script.code == code


def test_a_lone_import_is_a_script_and_a_sentence_about_one_is_not():
    line = "from six import moves\n"
    assert read(f"A title\n\n### Reproduction\n\n{line}\n### Logs").script.code == line
    assert read("A title\n\nfrom six import moves no longer works\n").script is None


def test_numbered_steps_may_be_code():
    text = "A title\n\n1. Open a shell\n2. `import six`\n3. `six.b(1)`\n4. See it fail"
    assert read(text).script.code == "import six\nsix.b(1)\n"


def test_code_that_is_left_out_is_accounted_for():
    text = f"Bug\n\n```python\n{CODE}```\nAs a workaround:\n```python\nnp.zeros(1)\n```"
    assert read(text).script.left_out == (10,)


def test_a_one_liner_is_a_script():
    script = read('A title\n\n$ python3 -c "import six; six.b(1)"').script
    assert (script.code, script.packages) == ("import six; six.b(1)\n", ["six"])


def test_blocks_that_go_on_from_each_other_are_joined():
    text = (
        "Bug\n\n```python\nimport torch\nx = torch.ones(2)\n```\nand then\n```python\nx.t_()\n```"
    )
    script = read(text).script
    assert (script.code, script.span) == ("import torch\nx = torch.ones(2)\n\nx.t_()\n", (4, 9))


def test_a_string_keeps_lines_that_look_like_commands():
    code = 'import six\ntext = """\n$ ls\npip install x\n"""\nprint(text, 1\n      % 2)\n'
    assert read(f"Bug\n\n```python\n{code}```").script.code == code


def test_typographic_quotes_are_straightened_only_if_that_mends_it():
    assert read("Bug\n\n```python\nprint(\u201ca\u201d)\n```").script.code == 'print("a")\n'
    assert read("Bug\n\n```python\nprint('\u201ca')\n```").script.code == "print('\u201ca')\n"


def test_imports_give_distributions():
    code = "import os, cv2\nfrom sklearn import svm\nimport yaml as y\nimport google.protobuf"
    packages = read(f"Bug\n\n```python\n{code}\n```").script.packages
    assert packages == ["opencv-python-headless", "scikit-learn", "pyyaml", "protobuf"]


def test_customary_imports_are_added_after_the_settings_that_they_read():
    code = 'os.environ["KERAS_BACKEND"] = "jax"\nkeras.ops.ones(np.int8(1))\n'
    script = read(f"Bug\n\n```python\n{code}```").script
    assert script.code.splitlines()[:4] == [
        "import os",
        'os.environ["KERAS_BACKEND"] = "jax"',
        "import keras",
        "import numpy as np",
    ]
    assert not script.problems


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("import torch\ndef f(x):\nreturn x", "syntax error at line 6 of the report"),
        ("import torch\nnet.fit(batch)", "never defines: net, batch"),
        ("import torch\ndef f():\n    return size\nf()", "never defines: size"),
        ("from utils import load\nload()", "the reporter's own: utils"),
        ("import torch\ndef test_it():\n    torch.ones(1)", "never calls them"),
        ("import torch\nx = " + "(" * 500 + ")" * 500, "syntax error"),
    ],
)
def test_code_that_cannot_show_the_bug_has_a_problem(code, problem):
    [found] = read(f"Bug\n\n```python\n{code}\n```").script.problems
    assert problem in found


def test_python_2_is_not_judged_by_python_3():
    assert not read("Bug\n\nPython 2.7\n\n```python\nimport six\nprint 'a'\n```").script.problems


def test_the_code_is_never_run(tmp_path):
    trace = tmp_path / "ran"
    assert read(f"Bug\n\n```python\nopen({str(trace)!r}, 'w')\n```").script
    assert not trace.exists()


@pytest.mark.parametrize(
    "text",
    [
        "model.fit() is slow for me, and\nmodel.predict() is fine as far as I see.",
        "```\nloss = 0.5\naccuracy = 0.9\n```",
        "```\ntensor([1., 2.])\ntensor([3., 4.])\n```",
        "```cpp\nauto x = f(1);\ng(x);\n```",
        'Traceback (most recent call last):\nFile "a.py", line 1, in f\nx = g(1)\n'
        'File "b.py", line 2, in g\nimport y\nValueError: no',
    ],
)
def test_prose_and_output_are_not_code(text):
    assert read(f"A title\n\n{text}").script is None


@pytest.mark.parametrize(
    "code",
    [
        "for n in range(2):\n    if n:\n        print(last)\n    last = n",
        "def f():\n    for n in range(2):\n        if n:\n            print(last)\n"
        "        last = n\nf()",
        "def f(x: list['batch']):\n    return x\nf([])",
        "def f():\n    global size\n    size = 1\nf()\nprint(size, __file__)",
        "from torch import *\nones(1)",
    ],
)
def test_code_that_runs_has_no_undefined_names(code):
    assert read(f"Bug\n\n```python\n{code}\n```").script.problems == ()


def test_code_too_deep_to_check_is_not_passed_as_complete():
    code = "print(" + " + ".join(["x"] * 600) + ")"
    assert read(f"Bug\n\n```python\n{code}\n```").script.problems


@pytest.mark.parametrize("line", ["b[a != 0] = 1", "a[0][a == 1].real += 2", "*c, d = a"])
def test_no_assignment_is_lost_from_code_with_no_fence(line):
    code = f"import torch\n\na = b = torch.ones(2)\n\n{line}\n\nprint(a)\nprint(b)\n"
    assert read(f"# Odd\n\nHere is my code.\n\n{code}\nThanks a lot.\n").script.code == code
