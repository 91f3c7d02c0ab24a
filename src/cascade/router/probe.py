"""Keep an endpoint's models and metrics up to date, and drop it while it does not answer."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated

import aiohttp
import msgspec
from msgspec import Meta

from cascade.errors import InputError
from cascade.live.client import FAILURES, describe
from cascade.router.endpoint import Endpoint
from cascade.router.metrics import Metrics, read_metrics

log = logging.getLogger(__name__)

_MODELS_REFRESH_S = 1.0  # a server may load a LoRA adapter at any time


class _Model(msgspec.Struct):
    id: str


class _Models(msgspec.Struct):
    data: Annotated[list[_Model], Meta(min_length=1)]


@dataclass
class Probe:
    endpoint: Endpoint
    session: aiohttp.ClientSession
    usable_models: Callable[[Sequence[str]], Sequence[str]]
    _listed_s: float = 0.0
    _said: str = ""

    async def watch(self, poll_s: float) -> None:
        while True:
            await asyncio.sleep(poll_s)
            try:
                await self.poll()
            except InputError as error:
                self.endpoint.drop()
                self._say(f"is dropped: {error}")

    async def poll(self) -> None:
        """Update the endpoint, or drop it. Raise InputError if its model cannot be scored."""
        try:
            models = await self._models()
            metrics = read_metrics(await self._get("/metrics", HTTPStatus.NOT_FOUND))
        except InputError:
            raise
        except (*FAILURES, OverflowError) as error:
            self.endpoint.drop()
            self._say(f"is dropped: {describe(error)}")
        else:
            self.endpoint.update(models, metrics)
            self._say(f"serves {', '.join(models)}{_unreported(metrics)}")

    async def _models(self) -> Sequence[str]:
        # Asked anew after any gap, since the server may be back with another model.
        if self.endpoint.is_live and time.monotonic() < self._listed_s + _MODELS_REFRESH_S:
            return self.endpoint.models
        listing = msgspec.json.decode(await self._get("/v1/models"), type=_Models)
        self._listed_s = time.monotonic()
        return self.usable_models([model.id for model in listing.data])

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


def _unreported(metrics: Metrics) -> str:
    names = ("queue", "KV cache's use", "KV cache's size")
    missing = [name for name, value in zip(names, metrics, strict=True) if value is None]
    return f", and does not report its {' or its '.join(missing)}" if missing else ""
