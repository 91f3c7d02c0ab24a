"""Write a stand-in in Bailian's format."""

from pathlib import Path

import msgspec

from cascade.files import atomic
from cascade.traces.block_ids import ids_from_tree
from cascade.traces.trace import Trace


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
