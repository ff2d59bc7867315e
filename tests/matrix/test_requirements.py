import pytest

MATRIX = "environments: {e: {requirements: requirements.txt}}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_as_pip_writes_and_people_type(folder, encoding):
    lines = [
        "# a comment that ends in a backslash \\",
        "--require-hashes",
        "NumPy==1.26.4 \\",
        f"    --hash=sha256:{'a' * 64} \\",
        f"    --hash=sha256:{'b' * 64}",
        "    # via pandas",
        "",
        "  jax[cpu] >= 0.4 , < 0.5\t# why",
        "six==1.16.0 ; python_version < '3'",
        "pkg_resources==0.0.0",
        "-r more/base.txt",
        "--constraint=more/bounds.txt",
        "idna\\",
    ]
    folder.write("requirements.txt", "\r\n".join(lines).encode(encoding))
    folder.write("more/base.txt", "attrs\n-rleaf.txt\n-r leaf.txt")
    folder.write("more/leaf.txt", "leaf")
    folder.write("more/bounds.txt", "protobuf<4")
    environment = folder.load(MATRIX).environments["e"]
    assert [(str(wanted), str(wanted.where)) for wanted in environment.requirements] == [
        ("numpy==1.26.4", "requirements.txt:3"),
        ("jax[cpu]<0.5,>=0.4", "requirements.txt:8"),
        ('six==1.16.0 ; python_version < "3"', "requirements.txt:9"),
        ("attrs", "more/base.txt:1"),
        ("leaf", "more/leaf.txt:1"),
        ("idna", "requirements.txt:13"),
    ]
    assert list(map(str, environment.constraints)) == ["protobuf<4"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-e .", "`project`"),
        ("git+https://example.org/a.git#egg=a", "cannot be locked"),
        ("a @ file:///tmp/build/a", "cannot be locked"),
        ("dist/a-1.0-py3-none-any.whl", "cannot be locked"),
        ("a-1.0.tar.gz", "cannot be locked"),
        ("--extra-index-url https://me:secret@example.org", "`indexes`"),
        ("https://me:secret@example.org/a.whl", "`indexes`"),
        ("-i https://example.org", "`indexes`"),
        ("--pre", "pre-release"),
        ("numpy=1.26.4", "`numpy==1.26.4`?"),
        ("numpy    1.26.4", "`numpy==1.26.4`?"),
        ("-r missing.txt", "no file"),
        ("-r requirements.txt", "includes itself"),
    ],
)
def test_refusals_name_the_line_and_the_remedy(folder, line, words):
    folder.write("requirements.txt", f"six\n{line}\n")
    problem = folder.problem(MATRIX)
    assert problem.startswith("requirements.txt:2:")
    assert words in problem
    assert "secret" not in problem


def test_a_file_is_parsed_once_for_all_its_groups(folder):
    folder.write("r.txt", "six")
    matrix = folder.load("environments: {a: {requirements: r.txt}, b: {requirements: ./r.txt}}")
    assert matrix.environments["a"].requirements is matrix.environments["b"].requirements
