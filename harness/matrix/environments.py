"""Reading the `environments` of a matrix file, and expanding their lists into one each."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from harness.errors import Location
from harness.matrix import values as scalars
from harness.matrix import values as versions
from harness.matrix import yaml as limits
from harness.matrix.keys import (
    ANY_SCALAR,
    STRING,
    TEXT,
    Key,
    Section,
    defined,
    either,
    list_of,
    mapping_of,
    one_or_more,
    optional,
)
from harness.matrix.model import DEFAULT_BASE, DEFAULT_PLATFORM, GAP, Environment, Index, Project
from harness.matrix.requirements import (
    RequirementsFiles,
    RequirementsReader,
    package_names,
    requirement,
    split_version,
)
from harness.matrix.values import (
    Names,
    absolute,
    existing,
    is_name,
    read_name,
    split_assignment,
    variable_name,
    variable_value,
)
from harness.matrix.yaml import (
    Budget,
    Entry,
    Node,
    Problems,
    YamlList,
    YamlMapping,
    YamlScalar,
    each,
    entries_of,
    items_of,
    listed_entries,
    quoted,
    word_of,
    words_of,
)

# What `defaults`, a group or a variant sets: one choice for each key, or an axis of several.


Slot = tuple[str, str]
"""A key, and for a key that holds a mapping, the entry. A later layer replaces slot by slot."""


@dataclass(frozen=True)
class Choice:
    node: Node
    value: Any
    label: str = ""
    """What it adds to an environment's name, on an axis."""
    gap: str | None = None


@dataclass(frozen=True)
class Setting:
    entry: str
    choices: tuple[Choice, ...]
    is_axis: bool = False


SettingsReader = Callable[[Node], tuple[Setting, ...]]


def single(read: Callable[[Node], object]) -> SettingsReader:
    """A key with one value. With nothing after it, it undoes what an outer layer set."""
    return lambda node: (Setting("", (Choice(node, None if node.is_null else read(node)),)),)


def axis(read: Callable[[Node], object], what: str) -> SettingsReader:
    def choose(node: Node) -> Choice:
        if _is_gap(node):
            return _gap(node, what)
        value = None if node.is_null else read(node)
        return Choice(node, value, str(value or "auto"))

    return lambda node: (_setting("", node, choose),)


def packages(node: Node) -> tuple[Setting, ...]:
    return each(_package, listed_entries(node, _split_requirement))


def conda(node: Node) -> tuple[Setting, ...]:
    return each(_conda_package, listed_entries(node, _split_match_spec))


def env(node: Node) -> tuple[Setting, ...]:
    return each(_variable, listed_entries(node, split_assignment))


def indexes(node: Node) -> tuple[Setting, ...]:
    return each(_index, entries_of(node, f"name: {INDEX.example}"))


def _setting(entry: str, node: Node, choose: Callable[[Node], Choice]) -> Setting:
    if not isinstance(node, YamlList):
        return Setting(entry, (choose(node),))
    if not node.items:
        raise node.refusal("An empty list gives no environment.", "Add a value, or remove the key.")
    return Setting(entry, each(lambda item: _nameable(choose(item)), node.items), is_axis=True)


def _nameable(choice: Choice) -> Choice:
    if not is_name(f"x-{choice.label}"):
        raise choice.node.refusal(
            f"A value in a list becomes part of a name, and {choice.node} makes no good name.",
            "Name each value under `variants`, like `variants: {old: {...}, new: {...}}`.",
        )
    return choice


def _is_gap(node: Node) -> bool:
    return isinstance(node, YamlScalar) and node.text.strip().upper() == GAP


def _gap(node: Node, what: str) -> Choice:
    return Choice(node, None, GAP.lower(), f"{node.where}: {what} is still {GAP}.")


def _split_requirement(item: YamlScalar) -> Entry:
    return split_version(item) or (item, replace(item, text="", plain=True))


def _package(entry: Entry) -> Setting:
    key, value = _split_requirement(entry[0]) if entry[1].is_null else entry
    package = requirement(key)
    if package.specifier and not value.is_null:
        raise key.refusal(f"{key} has a version already.", f"Write `{package.name}: VERSION`.")

    def choose(node: Node) -> Choice:
        if _is_gap(node):
            gap = _gap(node, f"the version of {package.name}")
            return replace(gap, value=replace(package, where=node.where))
        specifier = package.specifier or versions.specifier(node)
        wanted = replace(package, specifier=specifier, where=node.where)
        return Choice(node, wanted, versions.label(specifier))

    return _setting("; ".join(filter(None, (package.name, package.marker))), value, choose)


def _split_match_spec(item: YamlScalar) -> Entry:
    name = re.split(r"[ =<>!~]", item.text.strip(), maxsplit=1)[0]
    return item.holding(name), item.holding(item.text.strip().removeprefix(name) or "*")


def _conda_package(entry: Entry) -> Setting:
    key, value = _split_match_spec(entry[0]) if entry[1].is_null else entry
    name = conda_name(key)

    def choose(node: Node) -> Choice:
        if _is_gap(node):
            return _gap(node, f"the version of {name}")
        version = conda_version(node)
        return Choice(node, name + version, versions.label(version.lstrip("=")))

    return _setting(name, value, choose)


def _variable(entry: Entry) -> Setting:
    def choose(node: Node) -> Choice:
        value = variable_value(node)
        return Choice(node, value, value.lower())

    return _setting(variable_name(entry[0]), entry[1], choose)


def _index(entry: Entry) -> Setting:
    name, node = read_name(entry[0]), entry[1]
    return Setting(name, (Choice(node, index(name, node)),))


# Values that reach a Dockerfile. Each is held to the grammar of its kind.


PLATFORMS = ("linux/amd64", "linux/arm64")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "arm64/v8": "arm64"}
_APT = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](:[a-z0-9]+)?(=[0-9][A-Za-z0-9.+:~-]*(?<!-))?")
_IMAGE = re.compile(
    r"([A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]+)?/)?[a-z0-9][a-z0-9._/-]*"
    r"(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?",
    re.ASCII,
)
_URL = re.compile(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?(/[\w.~%+/=,:@-]*)?", re.ASCII)
_CONDA_NAME = re.compile(r"[a-z0-9_][a-z0-9_.-]*")
_CONDA_BOUND = r"(==|=|!=|<=|>=|<|>|~=)?[0-9*][\w.*+!]*"
_CONDA_VERSION = re.compile(rf"{_CONDA_BOUND}([,|]{_CONDA_BOUND})*(=[\w.*+]+)?", re.ASCII)


def apt_packages(node: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each(_apt_package, words_of(node, "a Debian package"))))


def _apt_package(word: YamlScalar) -> str:
    if not _APT.fullmatch(word_of(word, "a Debian package")):
        remedy = "Write it like `libgomp1` or `g++=4:12.2.0-3`, in lower case and with no options."
        raise word.refusal(f"{word} is not a Debian package.", remedy)
    return word.text


def base_image(node: Node) -> str:
    reference = word_of(node, "an image")
    if not _IMAGE.fullmatch(reference):
        remedy = "Write it like `debian:12-slim` or `name@sha256:...`."
        raise node.refusal(f"{node} is not an image reference.", remedy)
    return reference


def platform(node: Node) -> str:
    architecture = word_of(node, "a platform").lower().removeprefix("linux/")
    name = f"linux/{_ARCHITECTURES.get(architecture, architecture)}"
    if name not in PLATFORMS:
        raise node.refusal(f"{node} is not a supported platform.", f"Use {' or '.join(PLATFORMS)}.")
    return name


def conda_name(node: Node) -> str:
    name = word_of(node, "a conda package").lower().removeprefix("conda-forge::")
    if not _CONDA_NAME.fullmatch(name):
        remedy = "Write it like `pygpu: 0.7.6`. The only channel is conda-forge."
        raise node.refusal(f"{node} is not a conda-forge package name.", remedy)
    if name == "python":
        raise node.refusal("Python is not chosen under `conda`.", "Use the `python` key.")
    return name


def conda_version(node: Node) -> str:
    """What follows the name in a match spec."""
    text = "*" if node.is_null else word_of(node, "a version")
    text = re.sub(r"(?<=[\w*]) +(?=[\w*])", "=", text).replace(" ", "")
    text = re.sub(r"^v(?=[0-9])|\.x$", "", text)
    if not _CONDA_VERSION.fullmatch(text):
        remedy = 'Write it like `0.7.6`, `">=1,<2"` or `"*"`.'
        raise node.refusal(f"{node} is not a conda version.", remedy)
    if text == "*":
        return ""
    return text if text[0] in "=!<>~" else f"={text}"


def _index_url(node: Node) -> str:
    url = word_of(node, "a URL")
    if re.match(r"([^/]*//)?[^/]*@|.*\?", url):
        cause = "The index URL holds a login or a query, which would be committed with it."
        raise node.refusal(cause, "Remove it, and put the login in ~/.netrc.")
    if not _URL.fullmatch(url):
        remedy = "Write it like `https://example.org/simple`."
        raise node.refusal("This is not the URL of an index.", remedy)
    return url


INDEX = Section(
    "an index",
    "{url: https://example.org/simple, packages: [torch]}",
    {
        "url": Key(_index_url, STRING, "A simple index, with no login: those come from netrc."),
        "packages": Key(package_names, one_or_more(STRING), "What comes from this index only."),
    },
)


def index(name: str, node: Node) -> Index:
    values = INDEX.read(node, required=("url", "packages"))
    if not values["packages"]:
        raise node.refusal("The index has no packages.", "List those that come from it.")
    return Index(name, **values)


def _project_folder(node: Node) -> Project:
    path = existing(node)
    if not any((path / name).is_file() for name in ("pyproject.toml", "setup.py")):
        cause = f"{node} is not a folder with a pyproject.toml or a setup.py."
        raise node.refusal(cause, "Name your package's top folder. Loose modules go under `files`.")
    return Project(absolute(path))


PROJECT = Section(
    "a project",
    "{path: ., extras: [test]}",
    {
        "path": Key(_project_folder, TEXT, "The folder with pyproject.toml or setup.py."),
        "extras": Key(
            package_names, one_or_more(STRING), "The extras to install with it.", may_be_empty=True
        ),
    },
)


def project(node: Node) -> Project:
    if isinstance(node, YamlMapping):
        values = PROJECT.read(node, required=("path",))
        return Project(values["path"].path, values.get("extras", ()))
    if pip_style := re.fullmatch(r"(.+)\[(.*)\]", word_of(node, "a path")):
        folder = _project_folder(node.holding(pip_style[1]))
        return Project(folder.path, package_names(node.holding(pip_style[2])))
    return _project_folder(node)


# The environment keys, each read alone. `environment` checks them against each other.


_BY_NAME = mapping_of(one_or_more(ANY_SCALAR))
ENTRIES = either(_BY_NAME, STRING, list_of(either(STRING, _BY_NAME)))
_KEYS = {
    "python": Key(
        axis(versions.python_version, "the Python version"),
        one_or_more(TEXT),
        "2.7 to current. Left out: the newest that the packages have wheels for.",
    ),
    "packages": Key(
        packages,
        defined("entries"),
        'PyPI name to version: 2.15.1, a series (2.15), "<2", "*" or latest. A list is an axis.',
    ),
    "requirements": Key(
        items_of,
        one_or_more(STRING),
        "A requirements file. `packages` wins over it.",
    ),
    "project": Key(
        single(project),
        either(STRING, PROJECT.shape(required=("path",))),
        "Your own package, installed in the last layer.",
    ),
    "overrides": Key(
        packages,
        defined("entries"),
        "Versions forced against what packages declare.",
    ),
    "omit": Key(
        single(package_names), one_or_more(STRING), "Dependencies or CUDA parts to leave out."
    ),
    "as_of": Key(
        axis(scalars.as_of, "the `as_of` date"),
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
    "conda": Key(conda, defined("entries"), "conda-forge name to version."),
    "apt": Key(single(apt_packages), one_or_more(STRING), "Debian packages."),
    "indexes": Key(
        indexes,
        mapping_of(INDEX.shape(required=("url", "packages"))),
        "Other indexes by name, each with the packages that come from it.",
    ),
    "env": Key(env, defined("entries"), "Environment variables, set in the image."),
    "base": Key(single(base_image), STRING, "The base image. By default, Debian 12 slim."),
    "platform": Key(single(platform), STRING, "linux/amd64 (the default) or linux/arm64."),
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


# One environment, from one choice for each of its settings.


Chosen = Mapping[Slot, Choice]


def make_environment(name: str, chosen: Chosen, where: Location, problems: Problems) -> Environment:
    def one(key: str, default: object = None) -> Any:
        choice = chosen.get((key, ""))
        return default if choice is None or choice.value is None else choice.value

    def many(key: str) -> tuple[Any, ...]:
        return tuple(choice.value for choice in _under(key, chosen).values() if choice.value)

    for check in (_check_cudnn, _check_omitted, _check_indexes):
        with problems.noting():
            check(chosen)
    files = one("requirements", RequirementsFiles())
    cuda = None if one("cuda") == "none" else one("cuda")
    return Environment(
        name=name,
        python=one("python"),
        packages=many("packages"),
        requirements=files.requirements,
        constraints=files.constraints,
        project=one("project"),
        overrides=many("overrides"),
        omit=one("omit", ()),
        as_of=one("as_of"),
        cuda=cuda,
        cudnn=one("cudnn") if cuda else None,
        conda=many("conda"),
        apt=one("apt", ()),
        indexes=many("indexes"),
        env={variable: choice.value for variable, choice in _under("env", chosen).items()},
        base=one("base", DEFAULT_BASE),
        platform=one("platform", DEFAULT_PLATFORM),
        gaps=tuple(choice.gap for choice in chosen.values() if choice.gap),
        where=where,
    )


def _under(key: str, chosen: Chosen) -> dict[str, Choice]:
    return {slot[1]: choice for slot, choice in chosen.items() if slot[0] == key}


def _check_cudnn(chosen: Chosen) -> None:
    """Beside an explicit `cuda: none`, as on an axis, cuDNN is dropped with no complaint."""
    cudnn = chosen.get(("cudnn", ""))
    if cudnn and cudnn.value not in (None, "none", "auto") and ("cuda", "") not in chosen:
        raise cudnn.node.refusal("`cudnn` needs `cuda`.", "Add `cuda: auto`, or a CUDA version.")


def _check_omitted(chosen: Chosen) -> None:
    omit = chosen.get(("omit", ""))
    for name in (omit.value or ()) if omit else ():
        if wanted := chosen.get(("packages", name)) or chosen.get(("overrides", name)):
            cause = f"`{name}` is asked for here, and is under `omit` too."
            raise wanted.node.refusal(cause, "Remove one of the two.")


def _check_indexes(chosen: Chosen) -> None:
    homes: dict[str, str] = {}
    for name, index in _under("indexes", chosen).items():
        for package in index.value.packages:
            if homes.setdefault(package, name) != name:
                cause = f"`{package}` comes from two indexes, `{homes[package]}` and `{name}`."
                raise index.node.refusal(cause, "List it under one of them.")


# One layer of environment keys: `defaults`, a group or a variant.


_LISTS_THAT_ARE_NO_AXIS = ("requirements", "project", "omit", "apt", "indexes")


@dataclass
class Layer:
    settings: dict[Slot, Setting] = field(default_factory=dict)
    """In file order, which is the order of the axes."""
    variants: dict[str, tuple[YamlScalar, "Layer"]] = field(default_factory=dict)
    variants_after: int = 0
    """How many of the settings stand before `variants`."""
    is_sound: bool = True
    names_are_known: bool = True
    """False where a problem may have hidden an axis."""


class LayerReader:
    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._requirements = RequirementsReader()

    def read(self, node: Node, section: Section = GROUP) -> Layer:
        layer = Layer(is_sound=False, names_are_known=False)
        with self._problems.noting():
            entries = entries_of(node, section.example)
            layer = Layer()
            for key, value in entries:
                reports = self._problems.reports
                with self._problems.noting():
                    self._add(layer, key, value, section)
                if self._problems.reports > reports:
                    layer.is_sound = False
                    layer.names_are_known &= not _may_hide_names(key, value)
        return layer

    def _add(self, layer: Layer, key: YamlScalar, value: Node, section: Section) -> None:
        found = section.key(key).read(value)
        if key.text == "variants":
            layer.variants_after = len(layer.settings)
            for name, body in found:
                variant = self.read(body, VARIANT)
                with self._problems.noting():
                    layer.variants[read_name(name)] = name, variant
        elif key.text == "requirements":
            files = Choice(value, self._requirements.read(found))
            layer.settings[key.text, ""] = Setting("", (files,))
        else:
            for setting in found:
                with self._problems.noting():
                    _add_setting(layer, key.text, setting)


def _add_setting(layer: Layer, key: str, setting: Setting) -> None:
    if layer.settings.setdefault((key, setting.entry), setting) is not setting:
        cause = f"`{setting.entry}` is under `{key}` twice."
        remedy = f"Keep one. To try several values, write `{setting.entry}: [A, B]`."
        raise setting.choices[0].node.refusal(cause, remedy)


def _may_hide_names(key: YamlScalar, value: Node) -> bool:
    if key.text in _LISTS_THAT_ARE_NO_AXIS:
        return False
    if isinstance(value, YamlMapping):
        return any(_may_be_axis(inner) for _, inner in value.entries)
    return key.text == "exclude" or _may_be_axis(value)


def _may_be_axis(node: Node) -> bool:
    """A list, a variant's keys, or a list that lacks its brackets."""
    return isinstance(node, YamlList | YamlMapping) or "," in str(node) or node.is_null


# From groups to environments: the product of each group's axes.


_VARIANT: Slot = ("variants", "")


@dataclass(frozen=True)
class _Combination:
    name: str
    chosen: Chosen
    order: tuple[int, ...]


class Expansion:
    """The environments of the groups that were added so far."""

    def __init__(self, defaults: Layer, problems: Problems, *, defaults_first: bool) -> None:
        self.environments: dict[str, Environment] = {}
        self.unknown_groups: list[str] = []
        self._defaults = defaults
        self._defaults_first = defaults_first
        self._problems = problems
        self._exclusions: dict[YamlScalar, bool] = {}
        self._count = Budget(limits.ENVIRONMENTS, "environments")
        self._size = Budget(limits.SETTINGS, "settings, over all environments")

    def add(self, name: YamlScalar, group: Layer) -> None:
        """A group with problems is still given its names, where they are beyond doubt."""
        reports = self._problems.reports
        with self._problems.noting():
            read_name(name)
            if group.names_are_known and self._defaults.names_are_known:
                self._expand(name, group)
                if self._problems.reports == reports:
                    return
        self.unknown_groups.append(name.text)

    def _expand(self, name: YamlScalar, group: Layer) -> None:
        combinations = [
            combination
            for place, settings in enumerate(self._merged(group))
            for combination in self._combine(name, settings, place)
        ]
        for combination in sorted(combinations, key=lambda each: each.order):
            if self._excluded(combination):
                continue
            self._check_name(name, combination.name)
            if group.is_sound and self._defaults.is_sound:
                made = make_environment(
                    combination.name, combination.chosen, name.where, self._problems
                )
            else:
                # Only its name is known. The gap spares it the scenarios' checks on its contents.
                made = Environment(combination.name, gaps=("unread",), where=name.where)
            self.environments[made.name] = made

    def check_exclusions(self) -> None:
        if self.unknown_groups:
            return
        names = Names(self.environments)
        for glob, used in self._exclusions.items():
            if not used:
                cause = f"{glob} excludes nothing: it is matched against this group's full names."
                self._problems.add(glob.refusal(cause, names.remedy(glob.text)))

    def _merged(self, group: Layer) -> Iterator[dict[Slot, Setting]]:
        """For each variant, the settings that win, in file order."""
        variants = self._defaults.variants | group.variants
        owner = group if group.variants else self._defaults
        layers = (self._defaults, group) if self._defaults_first else (group, self._defaults)
        for name, variant in variants.values() or [(None, Layer())]:
            own = dict(variant.settings)
            if name:
                own = {_VARIANT: Setting("", (Choice(name, None, name.text),), True), **own}
            winners = self._defaults.settings | group.settings | own
            in_order = []
            for layer in layers:
                entries = list(layer.settings.items())
                if layer is owner:
                    entries[layer.variants_after : layer.variants_after] = own.items()
                in_order += entries
            yield {slot: setting for slot, setting in in_order if winners[slot] is setting}

    def _combine(
        self, group: YamlScalar, settings: dict[Slot, Setting], variant_place: int
    ) -> Iterator[_Combination]:
        axes = {slot: setting.choices for slot, setting in settings.items() if setting.is_axis}
        count = math.prod(map(len, axes.values()))
        self._count.spend(count, group.where)
        self._size.spend(count * sum(map(_weight, settings.values())), group.where)
        fixed = {slot: setting.choices[0] for slot, setting in settings.items()}
        for picks in itertools.product(*(enumerate(choices) for choices in axes.values())):
            picked = dict(zip(axes, picks, strict=True))
            yield _Combination(
                name="-".join([group.text, *(choice.label for _, choice in picks)]),
                chosen=fixed | {slot: choice for slot, (_, choice) in picked.items()},
                order=tuple(
                    variant_place if slot == _VARIANT else place
                    for slot, (place, _) in picked.items()
                ),
            )

    def _excluded(self, combination: _Combination) -> bool:
        setting = combination.chosen.get(("exclude", ""))
        globs = (setting.value or ()) if setting else ()
        hits = {glob for glob in globs if fnmatchcase(combination.name, glob.text.lower())}
        for glob in globs:
            self._exclusions[glob] = self._exclusions.get(glob, False) or glob in hits
        return bool(hits)

    def _check_name(self, group: YamlScalar, name: str) -> None:
        if not is_name(name):
            cause = f"{quoted(name)} is longer than {limits.NAME_CHARACTERS} characters."
            raise group.refusal(cause, "Use `variants`, to give these values shorter names.")
        if other := self.environments.get(name):
            cause = f"Two environments are named `{name}`: from here and from {other.where}."
            raise group.refusal(cause, "Remove the repeated value, or rename a group or variant.")


def _weight(setting: Setting) -> int:
    """Roughly, the work that a setting costs in each environment."""
    value = setting.choices[0].value
    parts = getattr(value, "packages", value)
    return 1 + (len(parts) if isinstance(parts, tuple) else 0)
