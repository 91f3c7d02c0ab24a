"""Write a trace in Bailian's format or in Mooncake's."""

from pathlib import Path

import msgspec

from cascade.files import atomic
from cascade.traces.block_ids import ids_from_tree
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
