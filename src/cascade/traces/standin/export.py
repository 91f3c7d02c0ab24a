"""Write a trace in Bailian's format, in Mooncake's or in Weka's."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from cascade.files import atomic
from cascade.traces.block_ids import ids_from_tree
from cascade.traces.standin.sessions import ID_TOKENS, reply_time_s
from cascade.traces.trace import Trace

_MOONCAKE_TOKENS_PER_ID = 512


def write_bailian(trace: Trace, path: Path) -> None:
    """Every row has the type "synthetic", so that whoever reads the file knows what it is."""
    from tqdm import tqdm

    prompts = ids_from_tree(trace.tree, trace.input_tokens.tolist())
    progress = tqdm(prompts, path.name, len(trace), leave=False, unit=" rows", disable=None)
    latest: dict[int, tuple[int, int]] = {}  # by conversation: its last request and turn
    with atomic(path) as scratch, scratch.open("wb") as file:
        for request, ids in enumerate(progress):
            conversation = int(trace.conversation[request])
            parent, turn = latest.get(conversation, (-1, 0))
            latest[conversation] = (request, turn + 1)
            row = {
                "chat_id": request,
                "parent_chat_id": parent,
                "timestamp": float(trace.arrival_s[request]),
                "input_length": int(trace.input_tokens[request]),
                "output_length": int(trace.output_tokens[request]),
                "type": "synthetic",
                "turn": turn + 1,
                "hash_ids": ids,
            }
            file.write(msgspec.json.encode(row) + b"\n")


def write_mooncake(trace: Trace, path: Path) -> None:
    """Write times in whole milliseconds, and an id for each 512 tokens.

    The format has no classes or conversations, no mark for synthetic rows, and no sharing below 512 tokens.
    """
    inputs, outputs = trace.input_tokens.tolist(), trace.output_tokens.tolist()
    times_ms = [round(1000 * time_s) for time_s in trace.arrival_s.tolist()]
    prompts = ids_from_tree(trace.tree, inputs, _MOONCAKE_TOKENS_PER_ID)
    keys = ("timestamp", "input_length", "output_length", "hash_ids")
    with atomic(path) as scratch, scratch.open("wb") as file:
        for row in zip(times_ms, inputs, outputs, prompts, strict=True):
            file.write(msgspec.json.encode(dict(zip(keys, row, strict=True))) + b"\n")


def write_weka(trace: Trace, path: Path) -> None:
    """Write the agentic stand-in, a session a line. Its model is "synthetic", and all times count from 0."""
    from tqdm import tqdm

    by_session = np.split(
        np.argsort(trace.conversation, kind="stable"), np.bincount(trace.conversation).cumsum()[:-1]
    )
    with atomic(path) as scratch, scratch.open("wb") as file:
        for number, rows in enumerate(
            tqdm(by_session, path.name, leave=False, unit=" sessions", disable=None)
        ):
            session = {"id": f"synthetic_{number}", "models": ["synthetic"], "block_size": ID_TOKENS}
            session |= {"hash_id_scope": "local", "requests": _weka_entries(trace.take(rows))}
            file.write(msgspec.json.encode(session) + b"\n")


def _weka_entries(session: Trace) -> list[dict[str, Any]]:
    """In the stand-in, a request's first link is to the one before it, and any others join its sub-agents."""
    links: list[list[tuple[int, float]]] = [[] for _ in range(len(session))]
    for request, earlier, think_s in zip(*(each.tolist() for each in session.turns or ()), strict=True):
        links[request].append((earlier, think_s))
    inputs, outputs, times_s = (
        session.input_tokens.tolist(),
        session.output_tokens,
        session.arrival_s.tolist(),
    )
    api_s = np.round(reply_time_s(outputs), 3).tolist()
    requests = [
        {"t": times_s[row], "type": "n", "model": "synthetic", "in": inputs[row], "out": int(outputs[row])}
        | {"hash_ids": ids[: inputs[row] // ID_TOKENS], "api_time": api_s[row]}
        | {"think_time": links[row][0][1] if links[row] else 0.0}
        for row, ids in enumerate(ids_from_tree(session.tree, inputs, ID_TOKENS))
    ]

    def entries(last: int, spawner: int | None) -> list[dict[str, Any]]:
        backwards: list[dict[str, Any]] = []
        row: int | None = last
        while row is not None and row != spawner:
            backwards.append(requests[row])
            before = links[row][0][0] if links[row] else None
            for joined, _ in reversed(links[row][1:]):
                inner = entries(joined, before)
                marker = {"t": inner[0]["t"], "type": "subagent", "agent_id": f"agent_{joined}"}
                marker |= {"subagent_type": "synthetic", "status": "completed", "models": ["synthetic"]}
                backwards.append(marker | {"requests": inner})
            row = before
        return backwards[::-1]

    return entries(len(session) - 1, None)
