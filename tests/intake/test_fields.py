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
