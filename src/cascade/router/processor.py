"""One request's conversation with Envoy, which lasts until its reply has ended."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus

import grpc
from envoy_data_plane.envoy.service.ext_proc.v3 import ProcessingRequest

from cascade.router import messages
from cascade.router.endpoint import Placement
from cascade.router.picker import Attempt, Picker
from cascade.router.prompt import APIS
from cascade.router.request import SESSION_HEADER, TRIED_HEADER, Body, Refusal

SERVICE = "envoy.service.ext_proc.v3.ExternalProcessor"


class _Ended(Exception):
    """Envoy closed the stream: the reply is over, or the client has gone."""


@dataclass
class Processor:
    picker: Picker
    max_body_bytes: int
    _in_flight: dict[str, Placement] = field(default_factory=dict)  # by Envoy's id of the request

    def handler(self) -> grpc.GenericRpcHandler:
        methods = {"Process": grpc.stream_stream_rpc_method_handler(self._process)}
        return grpc.method_handlers_generic_handler(SERVICE, methods)

    async def _process(self, _: AsyncIterator[bytes], stream: grpc.aio.ServicerContext) -> None:
        metadata = dict(stream.invocation_metadata() or ())
        if messages.FIRST_TOKEN_OF in metadata:
            if placement := self._in_flight.get(metadata[messages.FIRST_TOKEN_OF]):
                placement.end_prefill()
            return  # which tells Envoy to send no more tokens
        with suppress(_Ended):
            try:
                await self._converse(stream, metadata.get(messages.REQUEST_ID, ""))
            except Refusal as refusal:
                error = {"message": str(refusal), "type": refusal.status.phrase, "code": refusal.status.value}
                await stream.write(messages.own_reply(refusal.status, {"error": error}))

    async def _converse(self, stream: grpc.aio.ServicerContext, request_id: str) -> None:
        first = await _read(stream)
        if first.request_headers is None:
            raise Refusal(
                HTTPStatus.INTERNAL_SERVER_ERROR, "Envoy must send the picker the request's headers"
            )
        headers, subset = messages.headers_of(first.request_headers), messages.subset_of(first)
        method, path = headers.get(":method"), headers.get(":path", "").partition("?")[0]
        if (method, path) == ("GET", "/v1/models"):
            models = dict.fromkeys(model for each in self.picker.live(subset) for model in each.models)
            listing = {"object": "list", "data": [{"id": model, "object": "model"} for model in models]}
            await stream.write(messages.own_reply(HTTPStatus.OK, listing))
            return
        if method != "POST" or path not in APIS:
            raise Refusal(HTTPStatus.NOT_FOUND, f"only POST to {' and '.join(APIS)} is routed")

        content, has_trailers = (
            (b"", False) if first.request_headers.end_of_stream else await self._body(stream)
        )
        body = Body(path, content)
        with self.picker.route(_attempt(body, headers, subset)) as placement:
            self._in_flight[request_id] = placement
            try:
                await stream.write(messages.destination(placement.endpoint.address))
                for chunk in messages.request_body(body.for_model(placement.model), not has_trailers):
                    await stream.write(chunk)
                if has_trailers:
                    await stream.write(messages.REQUEST_TRAILERS)
                del content, body  # a reply may take minutes
                await _pass_reply(stream, placement)
            finally:
                self._in_flight.pop(request_id, None)

    async def _body(self, stream: grpc.aio.ServicerContext) -> tuple[bytes, bool]:
        """Read the request's whole body, and return it with whether trailers ended it."""
        content = bytearray()
        while (chunk := (await _read(stream)).request_body) is not None:
            content += chunk.body
            if len(content) > self.max_body_bytes:
                raise Refusal(HTTPStatus(413), f"the body is over {self.max_body_bytes:,} bytes")
            if chunk.end_of_stream:
                return bytes(content), False
        return bytes(content), True


def _attempt(body: Body, headers: dict[str, str], subset: set[str] | None) -> Attempt:
    return Attempt(
        prompt=body.prompt,
        tried_header=headers.get(TRIED_HEADER, ""),
        session_token=headers.get(SESSION_HEADER, ""),
        subset=subset,
        model=body.model,
        session_id=body.session_id(headers),
        cache_salt=body.cache_salt,
        class_name=body.class_name,
        tenant=body.tenant,
    )


async def _pass_reply(stream: grpc.aio.ServicerContext, placement: Placement) -> None:
    while True:
        message = await _read(stream)
        if message.response_headers is not None:
            await stream.write(messages.response_headers(placement.model, placement.endpoint.session_token))
        elif message.response_body is not None:  # other gateways send it, though our config does not
            placement.end_prefill()
            await stream.write(messages.response_body(message.response_body))
        elif message.response_trailers is not None:
            await stream.write(messages.RESPONSE_TRAILERS)


async def _read(stream: grpc.aio.ServicerContext) -> ProcessingRequest:
    encoded = await stream.read()
    if encoded is grpc.aio.EOF:
        raise _Ended
    return ProcessingRequest.parse(encoded)
