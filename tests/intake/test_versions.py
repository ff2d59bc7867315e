import pytest

from tests.intake.reading import failing, read


@pytest.mark.parametrize(
    ("typed", "version"),
    [
        ("2,13,1", "2.13.1"),
        ("2.13.x", "2.13"),
        ("2.13.*", "2.13"),
        ("v2.13.1", "2.13.1"),
        ("tf 2.13", "2.13"),
        ("TF2.13.1", "2.13.1"),
        ("tensorflow==2.13.1", "2.13.1"),
        ("`2.13.1`", "2.13.1"),
        ("**2.13.1** (from pip)", "2.13.1"),
        ("Binary, 2.13.1", "2.13.1"),
        ("2.13.1.", "2.13.1"),
        ("v2.13.0-rc2-7-g1cb1a030a62 2.13.0", "2.13.0"),
        ("('v1.4.0-19-ga52c8d9', '1.4.1')", "1.4.1"),
        ("v2.13.1-0-gf841394b1b7", "2.13.1"),
        ("v2.13.0-rc2-7-g1cb1a030a62", "2.13.0"),
        ("2.13.0-rc1", "2.13.0-rc1"),
        ("2.15.0.post1", "2.15.0.post1"),
        ("v1.12.1-99999-gabcdef012 2.16.0-dev20231103", "2.16.0-dev20231103"),
    ],
)
@pytest.mark.parametrize(
    "form",
    [
        "- TensorFlow version (use command below): {}",
        "- **TensorFlow version (e.g. 2.8)**: {}",
        "### TensorFlow version\n\n{}\n\n### Custom code\n\nYes",
        "Tensorflow Version\n\n{}",
        "| TensorFlow | {} |",
        "TF version\uff1a{}",
    ],
)
def test_reads_a_version_as_people_type_it(form, typed, version):
    assert failing("A title\n\n" + form.format(typed)) == {"tensorflow": version}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("11.2 / 8.1.0", {"cuda": "11.2", "cudnn": "8.1.0"}),
        ("11.2/8", {"cuda": "11.2", "cudnn": "8"}),
        ("11.2,8.1", {"cuda": "11.2", "cudnn": "8.1"}),
        ("cuDNN 8.1, CUDA 11.2", {"cuda": "11.2", "cudnn": "8.1"}),
        ("cudatoolkit=11.2 cudnn=8.1.0", {"cuda": "11.2", "cudnn": "8.1.0"}),
        ("cuda_11.2.r11.2", {"cuda": "11.2"}),
        ("11.2", {"cuda": "11.2"}),
        ("N/A", {}),
        ("_No response_", {}),
    ],
)
def test_a_field_may_ask_for_two_versions(value, expected):
    assert failing(f"A title\n\n### CUDA/cuDNN version\n\n{value}") == expected


def test_a_template_that_nobody_filled_in_gives_nothing():
    findings = read("""
        Something is off

        <!-- For example: TensorFlow 2.4.1 on
             Python 3.8 -->
        - OS (e.g., Ubuntu 16.04):
        - PyTorch Version (e.g., 1.0):
        - Keras version [e.g. 2.2.4]:
        - Python version:
        - Bazel version: 3.7.2
        - GPU model (e.g. Tesla V100):

        To find it: 1. TF 1.0: `python -c "import tensorflow as tf; print(tf.VERSION)"`
        2. TF 2.0: `python -c "import tensorflow as tf; print(tf.version.VERSION)"`
    """)
    assert not findings.stacks.claims
    assert (findings.script, findings.gpu, findings.system) == (None, None, None)


def test_one_field_may_name_several_packages():
    text = """
        Crash

        ### Which jax/jaxlib versions are you using?

        0.4.14, 0.4.13

        TensorFlow Model Optimization version (source or binary): pip, 0.7.5, CUDA: 11.8
    """
    assert failing(text) == {
        "jax": "0.4.14",
        "jaxlib": "0.4.13",
        "tensorflow-model-optimization": "0.7.5",
        "cuda": "11.8",
    }


def test_names_are_spelt_in_many_ways():
    text = """
        Import fails

        tensorflow.probability Version: 0.15.0
        some-plugin Version: 1.2.3
        - `huggingface_hub` version: 0.20.3
        - PyTorch version (GPU?): 2.1.0+cu121 (True)
        - Flax version (CPU?/GPU?/TPU?): not installed (NA)
        I run tf-gpu 2.7.0 on
        python3
    """
    assert failing(text) == {
        "tensorflow-probability": "0.15.0",
        "some-plugin": "1.2.3",
        "huggingface-hub": "0.20.3",
        "torch": "2.1.0",
        "tensorflow-gpu": "2.7.0",
        "python": "3",
    }


def test_an_indented_version_belongs_to_its_section():
    text = """
        Slow start

        * CUDA:
            - GPU:
                - NVIDIA A100
            - version:     11.7
        * System:
            - python:      3.9.16
            - version:     #1 SMP 5.10.0
    """
    assert failing(text) == {"cuda": "11.7", "python": "3.9.16"}


STACK = {"absl-py": "1.4.0", "oddity": "0.3", "tensorflow": "2.12.0"}


@pytest.mark.parametrize(
    "listing",
    [
        "absl-py==1.4.0\nOddity==0.3\nmine @ file:///tmp/mine-1.0\ntensorflow==2.12.0",
        "Package    Version\n---------- -------\nabsl_py    1.4.0\noddity 0.3\ntensorflow 2.12.0",
        "absl-py (1.4.0)\noddity (0.3)\ntensorflow (2.12.0)",
        "absl-py      1.4.0   pypi_0   pypi\nlibzlib      1.2.13  hd590300_5  conda-forge\n"
        "oddity       0.3     pyhd8ed1ab_0\ntensorflow   2.12.0  mkl_py310h1234_0",
        "dependencies:\n  - zlib=1.2.13=h5eee18b_0\n  - tensorflow=2.12.0\n  - pip:\n"
        "    - absl-py==1.4.0\n    - oddity==0.3",
        "Name: absl-py\nVersion: 1.4.0\nName: oddity\nVersion: 0.3\nName: tensorflow\n"
        "Version: 2.12.0",
        "$ pip install -U 'absl-py==1.4.0' oddity==0.3 tensorflow[extra]==2.12.0 \"six>=1.1\"",
        "Successfully installed absl-py-1.4.0 oddity-0.3 tensorflow-2.12.0",
    ],
)
@pytest.mark.parametrize("wrapping", ["{}", "```\n{}\n```", "<details><pre>\n{}\n</pre></details>"])
def test_reads_what_package_managers_print(listing, wrapping):
    assert failing("A title\n\n" + wrapping.format(listing)) == STACK


def test_the_banner_of_nvidia_smi_gives_the_driver_and_no_cuda():
    text = """
        Out of memory

        | NVIDIA-SMI 535.54.03     Driver Version: 535.54.03     CUDA Version: 12.2 |
    """
    assert failing(text) == {"driver": "535.54.03"}


@pytest.mark.parametrize(
    "remark",
    [
        "nvidia-smi says CUDA 12.2.",
        "CUDA Version: 12.2 (from nvidia-smi)",
        "NVIDIA-SMI 5\nCUDA Version: 12.2",
    ],
)
def test_the_banner_is_no_better_when_it_is_quoted(remark):
    assert "cuda" not in failing(f"Out of memory\n\n{remark}")


def test_collect_env_gives_the_cuda_of_the_wheel():
    findings = read("""
        Wrong gradient

        PyTorch version: 1.10.2+cu111
        CUDA used to build PyTorch: 11.1
        GCC version: (Debian 10.2.1-6) 10.2.1
        Python version: 3.8.12 (default, Oct 12 2021, 13:49:34)  [GCC 7.5.0] (64-bit runtime)
        Python platform: Linux-5.10.0-x86_64-with-glibc2.31
        CUDA runtime version: 11.4.120
        cuDNN version: Probably one of the following:
        /usr/lib/x86_64-linux-gnu/libcudnn.so.8.2.4
        [pip3] numpy==1.21.2
        [conda] mkl                 2021.4.0     h06a4308_640
        [conda] numpy               1.20.0       py38h20f2e39_0
    """)
    assert {name: claim.version for name, claim in findings.stacks.failing.items()} == {
        "torch": "1.10.2",
        "cuda": "11.1",
        "cudnn": "8.2.4",
        "python": "3.8.12",
        "numpy": "1.21.2",
    }
    assert (findings.packages["torch"].local, findings.packages["torch"].line.number) == (
        "cu111",
        3,
    )


def test_nvidia_s_wheels_give_cuda_and_cudnn():
    found = failing("Hang\n\nnvidia-cuda-runtime-cu12==12.1.105\nnvidia-cudnn-cu12==8.9.2.26")
    assert (found["cuda"], found["cudnn"]) == ("12.1.105", "8.9.2.26")


def test_a_list_with_colons_is_read_whole():
    text = "Fit\n\n  sklearn: 1.3.0\n  joblib: 1.3.2\n  gcc: 9.4.0\n  numpy: 1.25.2"
    assert failing(text) == {"scikit-learn": "1.3.0", "joblib": "1.3.2", "numpy": "1.25.2"}


@pytest.mark.parametrize(
    "session",
    [
        ">>> tf.__version__\n'2.6.2'",
        "In [3]: tf.__version__\nOut[3]: '2.6.2'",
        "print(tf.__version__)  # 2.6.2",
        "My tf.version.VERSION is 2.6.2",
    ],
)
def test_reads_the_answer_to_a_question_for_the_version(session):
    assert failing(f"A title\n\n{session}") == {"tensorflow": "2.6.2"}


@pytest.mark.parametrize(
    "path", ["/opt/lib/python3.9/site-packages/a.py", "C:\\Python39\\lib\\site-packages\\a.py"]
)
def test_a_path_gives_the_python_where_nothing_else_does(path):
    frame = f'  File "{path}", line 3, in f'
    assert failing(f"A title\n\n{frame}") == {"python": "3.9"}
    assert failing(f"A title\n\n{frame}\n    f()\n\nI use Python 3.10.") == {"python": "3.10"}


def test_what_cannot_be_a_package_is_not_one():
    findings = read(
        "Odd\n\nnump\u0663==1.0.0\nsix==1.16.0\n\n```python\nimport odd_\nodd_.f()\n```"
    )
    assert (list(findings.packages), findings.script.packages) == (["six"], [])
