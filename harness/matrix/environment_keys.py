"""The environment keys, each read alone. `environment` checks them against each other."""

from dataclasses import replace

from harness.matrix import scalars, settings, system, versions
from harness.matrix.keys import Key, Section
from harness.matrix.nodes import entries_of, items_of, words_of
from harness.matrix.packages import package_names
from harness.matrix.settings import axis, single
from harness.matrix.shapes import (
    ANY_SCALAR,
    STRING,
    TEXT,
    defined,
    either,
    list_of,
    mapping_of,
    one_or_more,
    optional,
)

_BY_NAME = mapping_of(one_or_more(ANY_SCALAR))
ENTRIES = either(_BY_NAME, STRING, list_of(either(STRING, _BY_NAME)))
_KEYS = {
    "python": Key(
        axis(versions.python_version, "the Python version"),
        one_or_more(TEXT),
        "2.7 to current. Left out: the newest that the packages have wheels for.",
    ),
    "packages": Key(
        settings.packages,
        defined("entries"),
        'PyPI name to version: 2.15.1, a series (2.15), "<2", "*" or latest. A list is an axis.',
    ),
    "requirements": Key(
        items_of,
        one_or_more(STRING),
        "A requirements file. `packages` wins over it.",
    ),
    "project": Key(
        single(system.project),
        either(STRING, system.PROJECT.shape(required=("path",))),
        "Your own package, installed in the last layer.",
    ),
    "overrides": Key(
        settings.packages,
        defined("entries"),
        "Versions forced against what packages declare.",
    ),
    "omit": Key(
        single(package_names), one_or_more(STRING), "Dependencies or CUDA parts to leave out."
    ),
    "as_of": Key(
        axis(scalars.day, "the `as_of` date"),
        one_or_more(TEXT),
        "Resolve PyPI as it stood at the end of this day (2024-03-20), or `today`.",
    ),
    "cuda": Key(
        axis(versions.cuda_version, "the CUDA version"),
        one_or_more(ANY_SCALAR),
        "A version, `auto` (what the framework was built for) or `none`.",
    ),
    "cudnn": Key(
        axis(versions.cuda_version, "the cuDNN version"),
        one_or_more(ANY_SCALAR),
        "A version, `auto` or `none`. It needs `cuda`.",
    ),
    "conda": Key(settings.conda, defined("entries"), "conda-forge name to version."),
    "apt": Key(single(system.apt_packages), one_or_more(STRING), "Debian packages."),
    "indexes": Key(
        settings.indexes,
        mapping_of(system.INDEX.shape(required=("url", "packages"))),
        "Other indexes by name, each with the packages that come from it.",
    ),
    "env": Key(settings.env, defined("entries"), "Environment variables, set in the image."),
    "base": Key(single(system.base_image), STRING, "The base image. By default, Debian 12 slim."),
    "platform": Key(single(system.platform), STRING, "linux/amd64 (the default) or linux/arm64."),
    "exclude": Key(
        single(lambda node: words_of(node, "a name or a glob")),
        one_or_more(TEXT),
        "Globs of this group's names to leave out.",
    ),
}
_HINTS = {
    **dict.fromkeys(("pip", "deps", "dependencies"), "Did you mean `packages`?"),
    **dict.fromkeys(
        ("tensorflow", "tensorflow-cpu", "keras", "torch", "jax", "numpy", "theano"),
        "Put it under `packages`.",
    ),
    **dict.fromkeys(("script", "command", "expect", "timeout", "gpus"), "Put it in a scenario."),
    "date": "Did you mean `as_of`?",
    "image": "Did you mean `base`?",
    "environment": "Did you mean `env`?",
    "scenarios": "Remove the indentation before it.",
    "variants": "Variants do not nest. Use a list for a further axis.",
}
VARIANT = Section("an environment", "packages: {numpy: 1.26}", _KEYS, _HINTS)
_VARIANTS = Key(
    lambda node: entries_of(node, "old: {python: 3.8}"),
    mapping_of(optional(defined("variant"))),
    "Named tuples of values that move together. They are one axis.",
)
GROUP = replace(VARIANT, keys={**_KEYS, "variants": _VARIANTS})
