"""Pieces of JSON Schema. They describe a value as an editor's YAML parser sees it."""

from collections.abc import Mapping

Shape = Mapping[str, object]

STRING: Shape = {"type": "string"}
TEXT: Shape = {"type": ["string", "number"]}
ANY_SCALAR: Shape = {"type": ["string", "number", "boolean", "null"]}


def either(*shapes: Shape) -> Shape:
    return {"anyOf": list(shapes)}


def optional(shape: Shape) -> Shape:
    if isinstance(alternatives := shape.get("anyOf"), list):
        return {**shape, **either(*alternatives, {"type": "null"})}
    return either(shape, {"type": "null"})


def list_of(shape: Shape) -> Shape:
    return {"type": "array", "items": shape}


def one_or_more(shape: Shape) -> Shape:
    return either(shape, list_of(shape))


def mapping_of(shape: Shape) -> Shape:
    return {"type": "object", "additionalProperties": shape}


def defined(name: str) -> Shape:
    return {"$ref": f"#/definitions/{name}"}
