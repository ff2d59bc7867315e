"""What a script imports, and the imports that it lacks."""

import re
import sys

IMPORT = re.compile(
    r"(?:^|;)[ \t]*+(?:from +([A-Za-z_][\w.]*) +import\b|import +([A-Za-z_][\w., ]*))", re.MULTILINE
)
_CUSTOMARY_IMPORTS = {
    "np": "import numpy as np",
    "pd": "import pandas as pd",
    "tf": "import tensorflow as tf",
    "jnp": "import jax.numpy as jnp",
    "plt": "import matplotlib.pyplot as plt",
    "tfmot": "import tensorflow_model_optimization as tfmot",
    **{
        name: f"import {name}" for name in ("jax", "keras", "numpy", "scipy", "tensorflow", "torch")
    },
    **{
        name: f"import {name}" for name in ("gc", "json", "math", "os", "pickle", "sys", "tempfile")
    },
}
_TORCH_IMPORTS = {"nn": "from torch import nn", "F": "import torch.nn.functional as F"}
_STANDARD_MODULES = sys.stdlib_module_names | {
    *("cPickle", "cStringIO", "ConfigParser", "Queue", "StringIO", "distutils", "imp", "urllib2")
}
_OWN_MODULE = re.compile(
    r"(?:my|your)\w*|_\w*|\w+_(?:utils?|model|config)|utils?|helpers?|models?|configs?|settings"
    r"|common|data|dataset|src|lib|main|app|train|tests?|networks?|layers|loss(?:es)?|google|foo",
    re.IGNORECASE,
)


def third_party_modules(code: str) -> list[str]:
    """Third-party modules. A pattern finds them, since the code may not parse."""
    found = []
    for statement in IMPORT.finditer(code):
        names = [statement[1]] if statement[1] else statement[2].split(",")
        found += [
            name.split()[0]
            for name in names
            if re.fullmatch(r" *[A-Za-z][\w.]*(?: as \w+)? *", name, re.ASCII)
        ]
    return [x for x in dict.fromkeys(found) if x.partition(".")[0] not in _STANDARD_MODULES]


def is_reporters_own(module: str) -> bool:
    is_known = module.startswith("google.protobuf")
    return not is_known and bool(_OWN_MODULE.fullmatch(module.partition(".")[0]))


def customary_imports(code: str) -> dict[str, str]:
    """By name, the imports that snippets take for granted."""
    return _CUSTOMARY_IMPORTS | (_TORCH_IMPORTS if "torch" in code else {})


def with_imports(
    code: str, numbers: tuple[int, ...], imports: tuple[str, ...]
) -> tuple[str, tuple[int, ...]]:
    """Add imports after `__future__` and the variables that a framework reads as it loads."""
    lines = code.splitlines()
    early = re.compile(r"from __future__ import \w|os\.environ\[.*[\"']$")
    used = [statement.split()[-1] for statement in imports if statement != "import os"]
    first_use = next(
        (i for i, x in enumerate(lines) if any(f"{n}." in x for n in used)), len(lines)
    )
    at = max((i + 1 for i, line in enumerate(lines[:first_use]) if early.match(line)), default=0)
    pairs = list(zip(lines, numbers, strict=True))
    pairs[at:at] = [(statement, 0) for statement in imports if statement != "import os"]
    if "import os" in imports:
        pairs.insert(sum(x.startswith("from __future__") for x in lines), ("import os", 0))
    return "".join(f"{line}\n" for line, _ in pairs), tuple(number for _, number in pairs)
