"""Which keys take names of the user's choosing, and which one of a few, as the schemas declare them."""

import re
from collections.abc import Iterator
from functools import cache

from msgspec.inspect import CollectionType, DictType, LiteralType, StructType, Type, UnionType, type_info

from cascade.config.schema import Config


@cache
def open_mappings() -> list[str]:
    """Return their keys, such as "slo.ttft_s", whose names are classes."""
    return list(_mappings(type_info(Config), ""))


def is_in_open_mapping(key: str) -> bool:
    return key.startswith(tuple(f"{mapping}." for mapping in open_mappings()))


def is_closed(key: str) -> bool:
    """Whether the key is in `Config` and outside its open mappings. A command checks the keys of its own."""
    return key.partition(".")[0] in Config.__struct_fields__ and not is_in_open_mapping(key)


def choices_at(schema: type, path: str) -> list[str]:
    """Return the words that a schema allows at a path in msgspec's form, such as ".cluster.router"."""
    return list(_choices(type_info(schema), re.sub(r"\[.*?\]", "", path).split(".")[1:]))


def _choices(kind: Type, names: list[str]) -> Iterator[str]:
    if isinstance(kind, LiteralType):
        yield from map(str, kind.values)
    elif isinstance(kind, UnionType):
        for each in kind.types:
            yield from _choices(each, names)
    elif isinstance(kind, CollectionType | DictType):
        yield from _choices(kind.value_type if isinstance(kind, DictType) else kind.item_type, names)
    elif isinstance(kind, StructType):
        for field in kind.fields:
            if [field.encode_name] == names[:1]:
                yield from _choices(field.type, names[1:])


def _mappings(kind: Type, key: str) -> Iterator[str]:
    if isinstance(kind, DictType):
        yield key
    elif isinstance(kind, UnionType):
        for each in kind.types:
            yield from _mappings(each, key)
    elif isinstance(kind, StructType):
        for field in kind.fields:
            yield from _mappings(field.type, f"{key}.{field.encode_name}".lstrip("."))
