"""Keep an endpoint's model and queue up to date, and drop it while it does not answer."""

import asyncio
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated

import aiohttp
import msgspec
from msgspec import Meta

from cascade.errors import InputError
from cascade.live.client import FAILURES, describe
from cascade.router.picker import Endpoint

log = logging.getLogger(__name__)

# One line for each of a server's engines.
_WAITING = re.compile(rb"\nvllm:num_requests_waiting(?:\{.*\})? (\d\S*)")


class _Model(msgspec.Struct):
    id: str


class _Models(msgspec.Struct):
    data: Annotated[list[_Model], Meta(min_length=1)]


@dataclass
class Probe:
    endpoint: Endpoint
    session: aiohttp.ClientSession
    choose_model: Callable[[Sequence[str]], str]
    _said: str = ""

    async def watch(self, poll_s: float) -> None:
        while True:
            await asyncio.sleep(poll_s)
            try:
                await self.poll()
            except InputError as error:
                self._say(f"is dropped: {error}")

    async def poll(self) -> None:
        """Update the endpoint's model and queue, or drop it. Raise InputError if its model cannot be scored."""
        try:
            # Asked anew after a gap, since the server may be back with another model.
            model = self.endpoint.model or self.choose_model(await self._served())
            waiting = await self._waiting()
        except InputError:
            raise
        except (*FAILURES, OverflowError) as error:
            self.endpoint.model = None
            self._say(f"is dropped: {describe(error)}")
        else:
            self.endpoint.model, self.endpoint.waiting = model, waiting or 0
            self._say(f"serves {model}" + (", and does not report its queue" if waiting is None else ""))

    async def _served(self) -> list[str]:
        return [model.id for model in msgspec.json.decode(await self._get("/v1/models"), type=_Models).data]

    async def _waiting(self) -> int | None:
        counts = _WAITING.findall(b"\n" + await self._get("/metrics", HTTPStatus.NOT_FOUND))
        return int(sum(map(float, counts))) if counts else None

    async def _get(self, path: str, *tolerated: HTTPStatus) -> bytes:
        async with self.session.get(
            f"http://{self.endpoint.address}{path}", allow_redirects=False
        ) as response:
            if response.status not in (HTTPStatus.OK, *tolerated):
                raise ValueError(f"HTTP {response.status} from {path}")
            return await response.read()

    def _say(self, news: str) -> None:
        if news != self._said:
            log.info("%s %s", self.endpoint.address, news)
        self._said = news
