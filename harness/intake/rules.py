"""The rules that tell a report's bug from a healthy run, and the script edits that they need.

`new` writes them as they are proposed here. `triage` tries them, and keeps what the runs confirm.
"""

import ast
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import dropwhile

from harness.intake.inputs import LocalPaths, models_in, nodes_of
from harness.intake.parse import Findings
from harness.intake.script import ASKS_FOR_VERSIONS, MAX_ANALYSED_CHARACTERS, ReportScript
from harness.intake.symptom import ReportedSymptom
from harness.intake.wanted import WantedError
from harness.intake.yaml_edit import Keys
from harness.model import Environment
from harness.text import parse_python

MAX_RATIO = "1.5"
HANG_SECONDS = 60
WARNINGS_VARIABLE = "PYTHONWARNINGS"
_PRINTS_OR_CHECKS = re.compile(r"(?:[\w.]+\.)?(?:p?print|assert\w*|\w*seed|exit|displayhook) *\(")
_TIMER = '''\
import timeit as _timeit


def best_seconds(call):
    """Time one call, as %timeit does."""
    number = 1
    while _timeit.timeit(call, number=number) < 0.05:
        number *= 4
    return min(_timeit.repeat(call, number=number, repeat=3)) / number

'''
_ALLOW_REFUSAL = """\
try:
{statement}
except (AttributeError, ImportError, NameError):
    raise
except Exception as error:  # The bug is the crash. An exception in its place is fine.
    print(repr(error))"""
_ALLOW_ERROR = """\
try:
{statement}
except {name} as error:  # The report says that this is the right error.
    print(repr(error))"""
_REQUIRE_ERROR = """\
try:
{statement}
except Exception as error:
    if not re.search({pattern!r}, "%s: %s" % (type(error).__name__, error)):
        raise
else:
    raise AssertionError("{name} was not raised")"""
_MODEL_FOLDER = '''\
def model_folder(name, *weights):
    """Download a model from the Hub, which transformers does itself only from 4.0 on."""
    import json, os, urllib.request

    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
    about = json.load(urllib.request.urlopen("%s/api/models/%s" % (hub, name)))
    folder = "downloaded/" + name
    os.makedirs(folder, exist_ok=True)
    for file in (each["rfilename"] for each in about["siblings"]):
        if "/" not in file and file.endswith((".json", ".txt", ".model") + weights):
            address = "%s/%s/resolve/main/%s" % (hub, name, file)
            urllib.request.urlretrieve(address, os.path.join(folder, file))
    return folder

'''
_PRETRAINED_WEIGHTS = re.compile(
    r"""\bweights ?= ?(?:["'](?:imagenet|DEFAULT|IMAGENET\w+)["']|[\w.]+_Weights\.\w+)"""
)
# Keras's stock networks download their weights unless they are told otherwise.
_STOCK_NETWORK = re.compile(r"\bapplications\.(?:\w+\.)?[A-Z]\w+$")
_CATCHES = re.compile(r"^\s*except\b|[Rr]aises\w*\(", re.MULTILINE)
_MAX_EXCEPTIONS = 4


@dataclass(frozen=True)
class Rules:
    """The scenario settings that detect a bug: an error pattern, metric limits or comparison."""

    symptom: str | None = None
    ratios: tuple[str, ...] = ()
    """The metrics that may be at most `MAX_RATIO` times the baseline's."""
    compares_output: bool = False
    hides_warnings: bool = False
    hangs: bool = False
    """Whether the bug is that the script still runs after `HANG_SECONDS`."""

    @property
    def needs_baseline(self) -> bool:
        return bool(self.ratios) or self.compares_output

    def scenario_keys(self, baseline: str | None) -> Keys:
        """Convert the rules to matrix-file settings. Comparison rules require a `baseline`."""
        keys: Keys = {"symptom": self.symptom} if self.symptom else {}
        if self.hangs:
            keys["timeout"] = str(HANG_SECONDS)
        if self.hides_warnings:
            keys["env"] = {WARNINGS_VARIABLE: "ignore"}
        if baseline and self.needs_baseline:
            keys["baseline"] = baseline
        if baseline and self.ratios:
            keys["metrics"] = {name: {"max_ratio": MAX_RATIO} for name in self.ratios}
        if baseline and self.compares_output:
            keys["compare"] = {"stdout": {"rel": "1e-6"}}
        return keys


@dataclass(frozen=True)
class Saver:
    """A script that runs first, in an environment of its own, and saves files for another."""

    code: str
    environment: Environment = field(compare=False)


@dataclass(frozen=True)
class Check:
    """A reproduction script, and the rules that decide whether a run of it shows the bug."""

    code: str
    rules: Rules
    repairs: tuple[str, ...] = ()
    """One sentence for each way in which it differs from the report's code."""
    saver: Saver | None = None

    def edited(self, code: str, repair: str) -> "Check":
        """Return a copy with the script replaced by `code`. `repair` describes the edit."""
        if code == self.code:
            return self
        return replace(self, code=code, repairs=(*self.repairs, repair))

    def with_import(self, statement: str) -> "Check":
        return self.edited(_with_preamble(self.code, statement), f"Added `{statement}`.")

    def has_added(self, statement: str) -> bool:
        """Return whether an import statement is ours, and not the reporter's."""
        return f"Added `{statement}`." in self.repairs


def propose_checks(script: ReportScript, findings: Findings) -> list[Check]:
    """Return the possible ways to detect the reported bug with this script, best first."""
    added = tuple(f"Added `{statement}`." for statement in script.added_imports)
    plain, symptom = Check(script.code, Rules(), (*added, *script.mended)), findings.symptom
    if findings.linked.files:
        plain = _with_local_paths(plain, LocalPaths(findings.linked.files))
    if findings.wanted_error and _statements(script.code) and not _CATCHES.search(script.code):
        return [_for_wanted_error(plain, findings.wanted_error)]
    checks = []
    if symptom:
        checks = _for_transcript(plain, script, findings)
        checks = checks or [_for_symptom(plain, script, symptom.pattern, findings.right_error)]
    if findings.complaint == "memory":
        checks.append(replace(plain, rules=Rules(ratios=("peak_memory_mb",))))
    elif findings.complaint == "time":
        checks.append(_for_time(plain, script))
    elif not symptom or symptom.is_only_named:
        checks.append(_for_output(plain, findings))
    return checks


def all_checks(script: ReportScript, findings: Findings) -> list[Check]:
    """Return the possible ways to detect the bug, using the script or any of its alternatives."""
    checks = [x for each in (script, *script.alternatives) for x in propose_checks(each, findings)]
    if findings.complaint == "hang" and not findings.symptom and not findings.output.actual:
        return [replace(check, rules=Rules(hangs=True)) for check in checks]
    return checks


def _with_local_paths(check: Check, local: LocalPaths) -> Check:
    """Point the script at the files that it has been given, in place of the reporter's copies."""
    nodes = list(nodes_of(check.code))
    in_f_strings = {
        id(x) for node in nodes if isinstance(node, ast.JoinedStr) for x in ast.walk(node)
    }
    replacements: dict[ast.expr, str] = {}
    for node in nodes:
        if not isinstance(node, ast.Constant) or not isinstance(node.value, str):
            continue
        is_plain = id(node) not in in_f_strings and node.lineno == node.end_lineno
        path = local.of(node.value) if is_plain else None
        if path and "://" not in node.value:
            replacements[node] = repr(path)
        elif path and "requests." not in check.code:  # which takes no `file:` address
            replacements[node] = f'"file://" + __import__("os").path.abspath({path!r})'
    code = _replaced(check.code, replacements)
    return check.edited(code, "The script reads its files from its own folder.")


def with_random_weights(check: Check) -> Check:
    """Edit the script to build its stock networks without downloading their trained weights."""
    code = _PRETRAINED_WEIGHTS.sub("weights=None", check.code)
    code = re.sub(r"\bpretrained ?= ?True", "pretrained=False", code)
    untrained: dict[ast.expr, str] = {}
    for node in nodes_of(code):
        if not isinstance(node, ast.Call) or not _STOCK_NETWORK.search(ast.unparse(node.func)):
            continue
        # The weights may also be the second argument, or among `**options`.
        if len(node.args) < 2 and all(x.arg not in ("weights", None) for x in node.keywords):
            keywords = [*node.keywords, ast.keyword("weights", ast.Constant(None))]
            untrained[node] = ast.unparse(ast.Call(node.func, node.args, keywords))
    code = _replaced(code, untrained)
    return check.edited(code, "The networks have random weights, in place of downloaded ones.")


def with_models_in_folders(check: Check) -> Check:
    """Edit the script to download each model itself, and give `from_pretrained` the folder."""
    wanted = {model.name for model in models_in(check.code)}
    replacements: dict[ast.expr, str] = {}
    for node in nodes_of(check.code):
        if not isinstance(node, ast.Call) or not node.args:
            continue
        owner, _, method = ast.unparse(node.func).rpartition(".")
        name = node.args[0]
        is_local = isinstance(name, ast.Constant) and name.value not in wanted
        if method == "from_pretrained" and wanted and not is_local:
            weights = "tf_model.h5" if "TF" in owner else "pytorch_model.bin"
            more = f", {weights!r}" if re.search("Model|For[A-Z]", owner) else ""
            replacements[name] = f"model_folder({ast.unparse(name)}{more})"
    if not replacements or _MODEL_FOLDER in check.code:
        return check
    code = _with_preamble(_replaced(check.code, replacements), _MODEL_FOLDER)
    return check.edited(code, "The script downloads each model to a folder, and loads that.")


def with_saver(check: Check, code: str, environment: Environment, label: str) -> Check:
    """Edit the script to work on the files that `code` saves in the environment called `label`."""
    enter = 'import os\n\nos.chdir(os.environ["{}"])'.format
    saver = Saver(_with_preamble(code, enter("HARNESS_OUTPUT")), environment)
    reader = _with_preamble(check.code, f"{enter('HARNESS_INPUT')}  # saved with {label}")
    repair = f"The report's other script saves the files first, with {label}."
    return replace(check.edited(reader, repair), saver=saver)


def _for_symptom(
    check: Check, script: ReportScript, symptom: str, right_error: str | None
) -> Check:
    check = replace(check, rules=Rules(symptom))
    if script.is_transcript:
        check = _printing_expressions(check)
    statements = _statements(check.code)
    if statements and symptom.startswith("SIG"):
        code = _wrapped(check.code, statements[-1:], _ALLOW_REFUSAL)
        repair = "The last statement may raise an exception: only a crash is the bug."
        return check.edited(code, repair)
    if statements and right_error:
        code = _wrapped(check.code, statements[-1:], _ALLOW_ERROR, name=right_error)
        return check.edited(code, f"The last statement may raise {right_error}, as it should.")
    return check


def _for_wanted_error(check: Check, wanted: WantedError) -> Check:
    """Edit the script to fail when the exception that the reporter expects is not raised."""
    statements = _statements(check.code)
    body = list(dropwhile(lambda each: isinstance(each, ast.Import | ast.ImportFrom), statements))
    code = _wrapped(check.code, body or statements[-1:], _REQUIRE_ERROR, **vars(wanted))
    repair = "The script fails if the exception that the report misses is not raised."
    check = check.edited(_with_preamble(code, "import re"), repair)
    return replace(check, rules=Rules(f"AssertionError: {wanted.name} was not raised"))


def _for_transcript(check: Check, script: ReportScript, findings: Findings) -> list[Check]:
    """Split a pasted console session that shows several exceptions into one script for each."""
    statements = _statements(check.code) if script.is_transcript else []
    raising: dict[ast.stmt, ReportedSymptom] = {}
    for shown in findings.exceptions:
        above = [x for x in statements if 0 < script.lines[x.lineno - 1] < shown.line]
        if above and not shown.pattern.startswith("NameError"):  # That follows from another.
            raising.setdefault(above[-1], shown)
    if len(raising) < 2:
        return []
    checks = []
    for statement, shown in list(raising.items())[-_MAX_EXCEPTIONS:]:
        earlier = [each for each in raising if each.lineno < statement.lineno]
        code = "".join(check.code.splitlines(keepends=True)[: statement.end_lineno])
        for each in reversed(earlier):
            code = _wrapped(code, [each], "with suppress(Exception):\n{statement}")
        if earlier:
            code = _with_preamble(code, "from contextlib import suppress")
        repair = f"The transcript goes on, as the prompt did, as far as line {shown.line}."
        checks.append(replace(check.edited(code, repair), rules=Rules(shown.pattern)))

    def is_in_title(each: Check) -> bool:
        return (each.rules.symptom or "").partition(":")[0] in findings.title

    checks.reverse()  # A transcript usually leads up to its bug.
    return sorted(checks, key=is_in_title, reverse=True)


def _for_output(check: Check, findings: Findings) -> Check:
    versions = [each for each, text in _expressions(check.code) if ASKS_FOR_VERSIONS.search(text)]
    code = _rewritten(check.code, versions, lambda _: "pass")
    check = _printing_expressions(check.edited(code, "Left out the lines that print versions."))
    if re.search(r"\b(?:np|numpy)\.random\.[a-z]", check.code) and "seed(" not in check.code:
        code = _with_preamble(check.code, "import numpy.random\nnumpy.random.seed(0)")
        check = check.edited(code, "Seeded NumPy's random numbers.")
    is_set = WARNINGS_VARIABLE in findings.variables.choices[0]
    hides_warnings = findings.complaint != "warning" and not is_set
    return replace(check, rules=Rules(compares_output=True, hides_warnings=hides_warnings))


def _for_time(check: Check, script: ReportScript) -> Check:
    """Edit the script to measure its own running time, for a report of a slowdown."""
    statements = _statements(check.code)
    timed = [
        each
        for each in statements
        if isinstance(each, ast.Expr) and script.lines[each.lineno - 1] in script.timed_lines
    ]
    if timed:
        names = [f"line_{script.lines[each.lineno - 1]}_seconds" for each in timed]
        remaining = iter(names)

        def measured(text: str) -> str:
            return f'print("metric {next(remaining)}=%r" % best_seconds(lambda: {text}))'

        code = _with_preamble(_rewritten(check.code, timed, measured), _TIMER)
        check = check.edited(code, "Each `%timeit` line is measured.")
        return replace(check, rules=Rules(ratios=tuple(names)))
    imports = [each for each in statements if isinstance(each, ast.Import | ast.ImportFrom)]
    if not imports or imports[-1] is statements[-1]:
        return replace(check, rules=Rules(ratios=("wall_seconds",)))
    start = "\nfrom timeit import default_timer as _now\n_began = _now()"
    code = _rewritten(check.code, imports[-1:], lambda text: text + start)
    code += 'print("metric script_seconds=%r" % (_now() - _began))\n'
    check = check.edited(code, "The script is timed from its last import to its end.")
    return replace(check, rules=Rules(ratios=("script_seconds",)))


def _printing_expressions(check: Check) -> Check:
    """Edit the script to print each bare expression's value, as a REPL or notebook does."""
    bare = [
        each
        for each, text in _expressions(check.code)
        if not isinstance(each.value, ast.Constant) and not _PRINTS_OR_CHECKS.match(text)
    ]
    if not bare:
        return check
    remaining = iter(bare)

    def shown(text: str) -> str:
        is_tuple = isinstance(next(remaining).value, ast.Tuple)
        return f"displayhook(({text}))" if is_tuple else f"displayhook({text})"

    code = _with_preamble(_rewritten(check.code, bare, shown), "from sys import displayhook")
    return check.edited(code, "Bare expressions are printed, as at a prompt.")


# Editing code as text, which keeps its comments and layout


def _statements(code: str) -> list[ast.stmt]:
    """Return the top-level statements, or none if the code is too long or does not parse."""
    if len(code) > MAX_ANALYSED_CHARACTERS:
        return []
    try:
        return parse_python(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _expressions(code: str) -> list[tuple[ast.Expr, str]]:
    """Return the top-level statements that are bare expressions, each with its text."""
    found = [each for each in _statements(code) if isinstance(each, ast.Expr)]
    return list(zip(found, _texts(code, found), strict=True))


def _texts(code: str, statements: Sequence[ast.stmt]) -> list[str]:
    source = code.encode()
    return [source[start:end].decode() for start, end in _spans(source, statements)]


def _rewritten(
    code: str, nodes: Sequence[ast.stmt | ast.expr], rewrite: Callable[[str], str]
) -> str:
    """Return the code with each of these nodes replaced by `rewrite` of its text."""
    source = code.encode()
    pieces, position = [], 0
    for start, end in _spans(source, nodes):
        pieces += [source[position:start].decode(), rewrite(source[start:end].decode())]
        position = end
    return "".join(pieces) + source[position:].decode()


def _replaced(code: str, replacements: Mapping[ast.expr, str]) -> str:
    """Return the code with new text in place of each of these expressions."""
    ordered = sorted(replacements, key=lambda node: (node.lineno, node.col_offset))
    remaining = iter(ordered)
    return _rewritten(code, ordered, lambda _: replacements[next(remaining)])


def _wrapped(code: str, statements: Sequence[ast.stmt], template: str, **values: str) -> str:
    """Return the code with these adjacent statements wrapped in `template`, such as a `try`."""
    lines = code.split("\n")
    first = min(x.lineno for x in ast.walk(statements[0]) if isinstance(x, ast.stmt | ast.expr))
    last = statements[-1].end_lineno or first
    in_strings: set[int] = set()  # Indenting these lines would change the string.
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Constant | ast.JoinedStr):
            in_strings.update(range(node.lineno + 1, (node.end_lineno or 0) + 1))
    body = []
    for number, line in enumerate(lines[first - 1 : last], first):
        body.append(line if number in in_strings or not line else f"    {line}")
    lines[first - 1 : last] = [template.format(statement="\n".join(body), **values)]
    return "\n".join(lines)


def _spans(source: bytes, nodes: Sequence[ast.stmt | ast.expr]) -> Iterator[tuple[int, int]]:
    """Yield each node's start and end as byte offsets into `source`."""
    starts = [0, *(newline.end() for newline in re.finditer(b"\n", source))]
    for each in nodes:
        start = starts[each.lineno - 1] + each.col_offset
        yield start, starts[(each.end_lineno or each.lineno) - 1] + (each.end_col_offset or 0)


def _with_preamble(code: str, preamble: str) -> str:
    """Insert `preamble` at the top of the code, below any `from __future__` imports."""
    futures = re.finditer(r"^from __future__ .*\n", code, re.MULTILINE)
    position = max((each.end() for each in futures), default=0)
    return f"{code[:position]}{preamble}\n{code[position:]}"
