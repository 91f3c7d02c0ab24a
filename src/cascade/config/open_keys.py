"""Which mappings of `Config` take names of the user's choosing, as the schema declares them."""

from collections.abc import Iterator
from functools import cache

from msgspec.inspect import DictType, StructType, Type, UnionType, type_info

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


def _mappings(kind: Type, key: str) -> Iterator[str]:
    if isinstance(kind, DictType):
        yield key
    elif isinstance(kind, UnionType):
        for each in kind.types:
            yield from _mappings(each, key)
    elif isinstance(kind, StructType):
        for field in kind.fields:
            yield from _mappings(field.type, f"{key}.{field.encode_name}".lstrip("."))
