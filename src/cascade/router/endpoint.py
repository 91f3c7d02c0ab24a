"""What the picker knows of a server, and the count of what is in flight there."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from cascade.files import digest
from cascade.router.config import Address
from cascade.router.metrics import Metrics
from cascade.router.prefixes import ActiveBlocks, PrefixIndex


class Endpoint:
    def __init__(self, address: Address) -> None:
        self.address = str(address)
        self.key = zlib.crc32(
            self.address.encode()
        )  # the same in every picker, so sessions outlast a restart
        self.session_token = digest(self.address)  # clients need not learn the address
        self.is_live = False
        self.models: Sequence[str] = ()  # kept while it is down, so that their requests go to no other model
        self.metrics = Metrics()
        self.index = PrefixIndex()
        self.active = ActiveBlocks()
        self.requests_in_flight = 0
        self.tokens_in_flight = 0
        self.pending_tokens = 0

    def update(self, models: Sequence[str], metrics: Metrics) -> None:
        self.is_live, self.models, self.metrics = True, models, metrics

    def drop(self) -> None:
        """Send it nothing until the next update, and assume that its cache is lost."""
        self.is_live, self.index = False, PrefixIndex()


@dataclass(slots=True)
class Placement:
    """A request on its endpoint. It counts as in flight there inside a `with` block."""

    endpoint: Endpoint
    model: str
    tokens: int  # of its prompt
    pending_tokens: int = 0  # of those, what is left to prefill
    hashes: Sequence[int] = ()  # of its blocks, where the router counts shared ones once

    def __enter__(self) -> Self:
        self.endpoint.requests_in_flight += 1
        self.endpoint.tokens_in_flight += self.tokens
        self.endpoint.pending_tokens += self.pending_tokens
        self.endpoint.active.add(self.hashes)
        return self

    def end_prefill(self) -> None:
        self.endpoint.pending_tokens -= self.pending_tokens
        self.pending_tokens = 0

    def __exit__(self, *_: object) -> None:
        self.end_prefill()
        self.endpoint.requests_in_flight -= 1
        self.endpoint.tokens_in_flight -= self.tokens
        self.endpoint.active.remove(self.hashes)
