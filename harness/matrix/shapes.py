"""Pieces of JSON Schema. They describe a value as an editor's YAML parser sees it."""

from collections.abc import Mapping

Shape = Mapping[str, object]

STRING: Shape = {"type": "string"}
TEXT: Shape = {"type": ["string", "number"]}
ANY_SCALAR: Shape = {"type": ["string", "number", "boolean", "null"]}


def either(*shapes: Shape) -> Shape:
    """Keywords of different types do not interfere, so such alternatives make one flat shape."""
    types = [name for shape in shapes for name in _types(shape)]
    if all(map(_types, shapes)) and len(types) == len(set(types)):
        return {key: value for shape in shapes for key, value in shape.items()} | {"type": types}
    return {"anyOf": list(shapes)}


def _types(shape: Shape) -> list[str]:
    names = shape.get("type", [])
    return names if isinstance(names, list) else [str(names)]


def optional(shape: Shape) -> Shape:
    return shape if "null" in _types(shape) else either(shape, {"type": "null"})


def list_of(shape: Shape) -> Shape:
    return {"type": "array", "items": shape}


def one_or_more(shape: Shape) -> Shape:
    return either(shape, list_of(shape))


def mapping_of(shape: Shape) -> Shape:
    return {"type": "object", "additionalProperties": shape}


def defined(name: str) -> Shape:
    return {"$ref": f"#/definitions/{name}"}
