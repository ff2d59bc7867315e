"""What Python code says about itself. It is parsed and compiled, and never run."""

import ast
import builtins
import symtable
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_MODULE_NAMES = {*dir(builtins), "__file__", "__builtins__", "__class__", "WindowsError"} - {"_"}


@dataclass(frozen=True)
class SyntaxProblem:
    line: int
    message: str


def syntax_problem(source: str) -> SyntaxProblem | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(textwrap.dedent(source), "script", "exec", dont_inherit=True)
    except SyntaxError as error:
        return SyntaxProblem(error.lineno or 1, error.msg)
    except (ValueError, RecursionError, MemoryError, OverflowError):
        return SyntaxProblem(1, "too deeply nested or too odd to parse")
    return None


def undefined_names(source: str) -> list[str]:
    """Global names that valid code reads and never binds. A `*` import may bind anything."""
    with warnings.catch_warnings(action="ignore"):
        tree, table = ast.parse(source), symtable.symtable(source, "script", "exec")
    if any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(tree)):
        return []
    symbols = list(_global_symbols(table))
    bound = {
        symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()
    }
    read = [symbol.get_name() for symbol in symbols if symbol.is_referenced()]
    return [name for name in dict.fromkeys(read) if name not in bound and name not in _MODULE_NAMES]


def only_defines(source: str) -> bool:
    """Whether valid code has functions or classes, and nothing that could use one."""
    with warnings.catch_warnings(action="ignore"):
        body = ast.parse(source).body
    names = {x.name for x in body if isinstance(x, _DEFINITIONS)}
    rest = [node for x in body if not isinstance(x, _DEFINITIONS) for node in ast.walk(x)]
    used = {node.id for node in rest if isinstance(node, ast.Name)}
    return bool(names) and not used & {"__name__", *names} and not isinstance(body[-1], ast.Expr)


def _global_symbols(module: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    yield from module.get_symbols()
    scopes = module.get_children()
    for scope in scopes:
        scopes.extend(scope.get_children())
        yield from (x for x in scope.get_symbols() if x.is_global())
