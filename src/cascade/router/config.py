"""The schema of conf/route.yaml."""

import ipaddress
import socket
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

from msgspec import Meta, field

from cascade.config.schema import NonNegative, Param, Section, Seed
from cascade.errors import InputError
from cascade.router.prefixes import BLOCK_TOKENS

Port = Annotated[int, Meta(ge=0, le=65535)]
Seconds = Annotated[float, Meta(ge=1e-3, le=1e6)]


class Listener(Section, frozen=True):
    host: str
    port: Port


class EnvoyConfig(Listener, frozen=True):
    timeout_s: Seconds
    binary: str | None


class RoutePolicy(Section, frozen=True):
    path: str | None = None
    params: dict[str, Param | list[Param]] = field(default_factory=dict)


class RouteConfig(Section, frozen=True):
    endpoints: list[str]
    router: str
    fitted: str | None
    alpha: NonNegative
    index_tokens: Annotated[int, Meta(ge=BLOCK_TOKENS)] | None
    max_body_mb: Annotated[float, Meta(ge=1e-3, le=1000)]
    poll_s: Seconds
    poll_timeout_s: Seconds
    picker: Listener
    envoy: EnvoyConfig
    out: str
    policy: RoutePolicy = RoutePolicy()
    seed: Seed = 0


class Address(NamedTuple):
    ip: str
    port: int

    def __str__(self) -> str:
        return f"[{self.ip}]:{self.port}" if ":" in self.ip else f"{self.ip}:{self.port}"

    def reachable(self) -> "Address":
        """Return the address at which this machine reaches a server bound here: loopback in place of a wildcard."""
        if not ipaddress.ip_address(self.ip).is_unspecified:
            return self
        return Address("::1" if ":" in self.ip else "127.0.0.1", self.port)


def resolve(host: str, port: int) -> Address:
    """Look up the IP address that the picker protocol needs, preferring IPv4, to which vLLM binds by default."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot resolve {host!r}: {error}") from error
    return Address(str(min(found, key=lambda each: each[0])[4][0]), port)


def endpoint_address(url: str) -> Address:
    problem = InputError(f"the endpoint {url!r} must look like http://HOST:PORT")
    try:
        parts = urlsplit(url if "//" in url else f"http://{url}")
        host, port = parts.hostname, parts.port
    except ValueError as error:
        raise problem from error
    if (
        parts.scheme != "http"
        or not host
        or not port
        or parts.username
        or parts.path.strip("/") not in ("", "v1")
    ):
        raise problem
    return resolve(host, port)
