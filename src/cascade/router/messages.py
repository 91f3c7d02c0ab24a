"""Envoy's ext_proc messages. Encoding one takes up to a millisecond, so those that recur are kept."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from http import HTTPStatus

import msgspec
from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.service.ext_proc import v3 as ext_proc
from envoy_data_plane.envoy.type import v3 as types
from envoy_data_plane.google.protobuf import Struct

from cascade.router.request import MODEL_HEADER, SESSION_HEADER, TRIED_HEADER, model_header

# The Endpoint Picker protocol of the Gateway API Inference Extension.
DESTINATION, DESTINATION_NAMESPACE = "x-gateway-destination-endpoint", "envoy.lb"
SUBSET, SUBSET_NAMESPACE = "x-gateway-destination-endpoint-subset", "envoy.lb.subset_hint"
CHUNK_BYTES = 62_000
# Our own gRPC metadata, each with Envoy's id of the request: on its stream, and on one that its first token opens.
REQUEST_ID, FIRST_TOKEN_OF = "x-cascade-request-id", "x-cascade-first-token-of"

REQUEST_TRAILERS = bytes(ext_proc.ProcessingResponse(request_trailers=ext_proc.TrailersResponse()))
RESPONSE_TRAILERS = bytes(ext_proc.ProcessingResponse(response_trailers=ext_proc.TrailersResponse()))


def headers_of(message: ext_proc.HttpHeaders) -> dict[str, str]:
    """Return the headers by name. The lines of a repeated header are joined by commas, as in HTTP."""
    lines: dict[str, list[str]] = {}
    for header in message.headers.headers if message.headers else ():
        lines.setdefault(header.key, []).append(header.value or header.raw_value.decode(errors="replace"))
    return {name: ",".join(values) for name, values in lines.items()}


def subset_of(message: ext_proc.ProcessingRequest) -> set[str] | None:
    """Return the addresses that the gateway allows, or None if it gives no hint. A malformed hint allows none."""
    hint = (
        message.metadata_context.filter_metadata.get(SUBSET_NAMESPACE) if message.metadata_context else None
    )
    if hint is None or SUBSET not in hint.fields:
        return None
    given = hint.fields[SUBSET]  # a list, or one string with commas
    values = given.list_value.values if given.list_value else [given]
    return {address.strip() for value in values for address in (value.string_value or "").split(",")}


@lru_cache(maxsize=1024)
def destination(address: str) -> bytes:
    """Encode the message that tells Envoy to send the request to this address."""
    metadata = Struct.from_dict({DESTINATION_NAMESPACE: {DESTINATION: address}})
    mutation = _set({DESTINATION: address})
    mutation.remove_headers = [TRIED_HEADER, SESSION_HEADER]  # a garbled one might upset the server
    headers = ext_proc.CommonResponse(header_mutation=mutation, clear_route_cache=True)
    return bytes(
        ext_proc.ProcessingResponse(
            request_headers=ext_proc.HeadersResponse(response=headers), dynamic_metadata=metadata
        )
    )


def request_body(body: bytes, ends_stream: bool) -> Iterator[bytes]:
    for start in range(0, len(body), CHUNK_BYTES):
        end = start + CHUNK_BYTES
        chunk = _streamed(body[start:end], ends_stream and end >= len(body))
        yield bytes(ext_proc.ProcessingResponse(request_body=chunk))


@lru_cache(maxsize=1024)
def response_headers(model: str, session_token: str) -> bytes:
    headers = _set({MODEL_HEADER: model_header(model), SESSION_HEADER: session_token})
    response = ext_proc.HeadersResponse(response=ext_proc.CommonResponse(header_mutation=headers))
    return bytes(ext_proc.ProcessingResponse(response_headers=response))


def response_body(chunk: ext_proc.HttpBody) -> bytes:
    return bytes(ext_proc.ProcessingResponse(response_body=_streamed(chunk.body, chunk.end_of_stream)))


def own_reply(status: HTTPStatus, content: object) -> bytes:
    """Encode a JSON reply that Envoy gives the client at once, without calling any endpoint."""
    reply = ext_proc.ImmediateResponse(
        status=types.HttpStatus(code=types.StatusCode(status.value)),
        headers=_set({"content-type": "application/json"}),
        body=msgspec.json.encode(content),
    )
    return bytes(ext_proc.ProcessingResponse(immediate_response=reply))


def _set(headers: Mapping[str, str]) -> ext_proc.HeaderMutation:
    overwrite = core.HeaderValueOptionHeaderAppendAction.OVERWRITE_IF_EXISTS_OR_ADD
    return ext_proc.HeaderMutation(
        set_headers=[
            core.HeaderValueOption(
                header=core.HeaderValue(key=name, raw_value=value.encode()), append_action=overwrite
            )
            for name, value in headers.items()
        ]
    )


def _streamed(chunk: bytes, ends_stream: bool) -> ext_proc.BodyResponse:
    streamed = ext_proc.StreamedBodyResponse(body=chunk, end_of_stream=ends_stream)
    mutation = ext_proc.BodyMutation(streamed_response=streamed)
    return ext_proc.BodyResponse(response=ext_proc.CommonResponse(body_mutation=mutation))
