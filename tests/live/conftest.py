"""Tests on real vLLM servers. They run only when named: `pytest tests/live`, after `make vllm-env`."""

import pytest

from support.served import prompt, stock_server

# Prompt and output tokens, by name.
_REQUESTS = {
    "long": (600, 8),
    "short": (40, 8),
    "middle": (300, 8),
    "grows": (360, 40),
    "grows too": (360, 40),
    "stored": (330, 8),
}


@pytest.fixture(scope="session")
def requests():
    return {name: (prompt(name, tokens), outputs) for name, (tokens, outputs) in _REQUESTS.items()}


@pytest.fixture(scope="session")
def stock(requests, tmp_path_factory):
    """What stock vLLM replies to each request, taken alone."""
    with stock_server(tmp_path_factory.mktemp("stock")) as client:
        return {name: client.complete(*request) for name, request in requests.items()}
