"""Bounds far above real use, so that a hostile or mistaken file is refused quickly."""

FILE_BYTES = 1 << 20
NESTING = 32
VALUES = 200_000
"""Keys and values in a matrix once its aliases are written out."""
EXPANDED_CHARACTERS = 4_000_000
REQUIREMENTS_BYTES = 4 << 20
REQUIREMENTS = 20_000
"""Lines, over all the requirements files of a matrix."""
SCRIPT_BYTES = 1 << 20
"""How much of a script is searched for a gap."""
VALUE_CHARACTERS = 1_000
"""A version, a path or a pattern. Commands and variables may be longer."""
COMMAND_CHARACTERS = 30_000
NAME_CHARACTERS = 100
ENVIRONMENTS = 10_000
SETTINGS = 1_000_000
"""Keys, packages and variables, summed over all environments."""
CELLS = 100_000
GLOB_COMPARISONS = 5_000_000
PROBLEMS = 100
