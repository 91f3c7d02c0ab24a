"""Stand-ins for vLLM servers, a file of made-up coefficients, and a client of the router."""

import asyncio
import http.client
import json
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

from aiohttp import web

from cascade.router.fitted import Fitted, ModelFit


def fitted(small="small", large="large"):
    """On an idle cluster, `small` is best for short English, and `large` for Japanese and for long prompts."""
    return Fitted(
        source="made up for the tests",
        bucket_chars=[100, 10_000],
        bucket_tokens=[25, 2_500],
        models={
            small: ModelFit(s_per_token=0.01, intercept=0, language={"ja": -3}, bucket=[0, -3]),
            large: ModelFit(s_per_token=0.03, intercept=2, language={}, bucket=[0, 0]),
        },
    )


class Stub:
    """Like vLLM, it refuses another model's name. A streamed reply pauses until `finish` is set."""

    def __init__(self, model):
        self.model, self.port, self.requests = model, 0, []
        self.metrics, self.answering = self.queue_of(0), True
        self.finish = asyncio.Event()

    @staticmethod
    def queue_of(*engines):
        lines = [f'vllm:num_requests_waiting{{engine="{n}"}} {count:.1f}' for n, count in enumerate(engines)]
        others = [
            'vllm:num_requests_waiting_by_reason{reason="capacity"} 99.0',
            "vllm:num_requests_running 7.0",
        ]
        return "\n".join(["# HELP vllm:num_requests_waiting 5", *lines, *others])

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    async def start(self):
        app = web.Application(client_max_size=10**8)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_route("*", "/{path:.*}", self._complete)
        self._runner = web.AppRunner(app, shutdown_timeout=0.01, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def stop(self):
        await self._runner.cleanup()

    async def _models(self, _):
        return web.json_response({"data": [{"id": self.model}]})

    async def _metrics(self, _):
        while not self.answering:
            await asyncio.sleep(0.01)
        return web.Response(status=404) if self.metrics is None else web.Response(text=self.metrics)

    async def _complete(self, request):
        body = await request.json()
        self.requests.append((request.headers, await request.read()))
        if body["model"] != self.model:
            return web.json_response({"error": "no such model"}, status=404)
        if not body.get("stream"):
            return web.json_response({"model": self.model})
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"data: first\n")
        await self.finish.wait()
        await response.write(b"data: last\n")
        return response


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: object

    @property
    def model(self):
        """As the picker reports it, which must be what the server says too."""
        assert self.status == 200, self.body
        assert self.headers["x-cascade-model"] == self.body["model"]
        return self.body["model"]


@contextmanager
def begin(url, body, headers=(), path="/v1/completions", method="POST"):
    """Yields the response once its headers have come, and then hangs up."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)
    try:
        content = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, content, {"content-type": "application/json", **dict(headers)})
        with connection.getresponse() as response:
            yield response
    finally:
        connection.close()


def ask(url, body, headers=(), **where):
    with begin(url, body, headers, **where) as response:
        return Answer(response.status, response.headers, json.load(response))
