"""Each row's class, tenant and conversation."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from cascade.traces import limits
from cascade.traces.readers.rows import Table
from cascade.traces.readers.values import ABSENT

Named = tuple[tuple[str, ...], NDArray[np.int32]]  # the names, and each row's index into them


def classes_of(table: Table, rows: NDArray[np.int64], default_class: str) -> Named:
    classes, class_id = distinct(
        [name or default_class for name in table.class_names], table.class_index[rows]
    )
    if len(classes) > limits.MAX_CLASSES:
        raise table.source.error(
            None,
            f"{table.layout.columns['class']} names {len(classes):,} classes, over the limit of "
            f"{limits.MAX_CLASSES}; choose another column with trace.columns.class=NAME, or leave NAME out for none",
        )
    return classes, class_id


def tenants_of(table: Table, rows: NDArray[np.int64], classes: Named) -> Named | None:
    """The tenant of a row that names none is its class."""
    index, (class_names, class_id) = table.cells("tenant")[rows], classes
    if (index <= 0).all():
        return None
    return distinct(
        [*class_names, *table.tenant_names], np.where(index > 0, index + len(class_names), class_id)
    )


def distinct(names: list[str], index: NDArray[np.int64]) -> Named:
    """Names that differ only in case, or by a full stop, are one, spelled as most rows spell it."""
    uses = Counter[str]()
    for name, rows in zip(names, np.bincount(index).tolist(), strict=False):
        if rows:
            uses[name] += rows
    folded = {name: name.casefold().rstrip(".") for name in uses}
    spelling = {folded[name]: name for name in sorted(uses, key=lambda name: (uses[name], -len(name), name))}
    place = {name: number for number, name in enumerate(sorted(spelling.values()))}
    number = {name: place[spelling[folded[name]]] for name in uses}
    return tuple(place), np.array([number.get(name, 0) for name in names], np.int32)[index]


def conversations_of(table: Table) -> NDArray[np.int64]:
    """Label each row, equally where rows share a session or are linked through parents, in any order."""
    mentions = np.append(table.session, table.parent)
    rows = np.flatnonzero(mentions != ABSENT) % len(table.line)
    _, first, session = np.unique(mentions[mentions != ABSENT], return_index=True, return_inverse=True)
    linked = np.array([rows, rows[first][session]])  # each row, and the first to mention the same session
    leader = np.arange(len(table.line))  # a union-find, which joins all pairs at once
    while (linked := leader[linked[:, leader[linked[0]] != leader[linked[1]]]]).size:
        np.minimum.at(leader, linked.max(axis=0), linked.min(axis=0))
        while (leader != leader[leader]).any():
            leader = leader[leader]
    return leader
