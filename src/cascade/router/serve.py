"""Start the probes, the picker and, if asked, Envoy."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from cascade.errors import InputError
from cascade.files import read_json
from cascade.live.client import authorization
from cascade.policy import laar, routing
from cascade.policy.own_file import PolicyFile
from cascade.router import envoy, own_routing
from cascade.router.config import Address, Listener, RouteConfig, endpoint_address, resolve
from cascade.router.endpoint import Endpoint
from cascade.router.fitted import Fitted
from cascade.router.model_picker import ModelPicker
from cascade.router.picker import Picker
from cascade.router.probe import Probe
from cascade.router.processor import SERVICE, Processor
from cascade.router.replica_picker import READ_PENDING_TOKENS, ReplicaPicker

_GRPC_OPTIONS = {
    "grpc.so_reuseport": 0,
    "grpc.max_receive_message_length": -1,
    # By default it cancels some of a burst once 1,000 calls wait to be taken up, and any that waits 30 s.
    "grpc.server.max_pending_requests": 2**31 - 1,
    "grpc.server.max_pending_requests_hard_limit": 2**31 - 1,
    "grpc.server_max_unrequested_time_in_server": 3600,
}
# What gateways and the Inference Extension's Kubernetes probes ask about.
_HEALTH_SERVICES = ("", SERVICE, "liveness", "readiness", "inference-extension")


class Router(NamedTuple):
    picker: Picker
    picker_address: Address
    url: str  # Envoy's
    envoy_config: Path
    tasks: list["asyncio.Task[Any]"]  # none ends while all is well


@asynccontextmanager
async def serving(config: RouteConfig) -> AsyncIterator[Router]:
    """Write Envoy's config, and run the probes, the picker and any Envoy of its own until the block ends."""
    addresses = list(dict.fromkeys(map(endpoint_address, config.endpoints)))
    if not addresses:
        raise InputError("name the servers to route to, as endpoints=[http://HOST:PORT,...]")
    picker = _picker(config, [Endpoint(address) for address in addresses])

    async with AsyncExitStack() as stack:
        tasks = await _start_probes(stack, picker, config)
        own_address = await _start_picker(stack, picker, config)
        path, binary = Path(config.out).expanduser() / "envoy.yaml", config.envoy.binary
        # An Envoy that the user started may hold its port already, and outlive this picker.
        listener = (
            free_address(config.envoy, "envoy") if binary else resolve(config.envoy.host, config.envoy.port)
        )
        if listener.reachable() in addresses:
            raise InputError(f"{listener.reachable()} is an endpoint, so give Envoy another envoy.port")
        envoy.write_config(
            path,
            listener,
            own_address,
            addresses,
            config.envoy.timeout_s,
            report_first_token=picker.router in READ_PENDING_TOKENS or bool(config.policy.path),
        )
        if binary:
            process = await stack.enter_async_context(envoy.running(binary, path, listener))
            tasks.append(asyncio.create_task(_outlive(process)))
            stack.callback(tasks[-1].cancel)
        yield Router(picker, own_address, f"http://{listener.reachable()}", path, tasks)


def _picker(config: RouteConfig, endpoints: list[Endpoint]) -> Picker:
    fitted = read_json(Path(config.fitted).expanduser(), Fitted) if config.fitted else None
    # A policy file takes the place of the default, which cannot run without its coefficients.
    is_default = config.router == "laar" and not fitted
    router = own_routing.REPLACED_ROUTER if config.policy.path and is_default else config.router
    if router not in (known := dict.fromkeys([*laar.RANKS, *routing.ROUTERS])):
        raise InputError(f"unknown router {router!r}; choose from {', '.join(known)}")
    own = _own_routing(config, router)
    if router in routing.ROUTERS:
        return ReplicaPicker(endpoints, router, config.index_tokens, own)
    return ModelPicker(endpoints, router, fitted, config.alpha)


def _own_routing(config: RouteConfig, router: str) -> own_routing.OwnRouting | None:
    if not config.policy.path:
        if config.policy.params:
            raise InputError("policy.params are a policy file's own, and there is no policy.path")
        return None
    file = PolicyFile(config.policy.path, config.policy.params, config.seed)
    honoured = own_routing.honoured_rules(file, router)
    logging.getLogger("cascade").info(own_routing.describe(file, honoured, router))
    return own_routing.OwnRouting(file, honoured) if honoured else None


async def _start_probes(
    stack: AsyncExitStack, picker: Picker, config: RouteConfig
) -> list["asyncio.Task[None]"]:
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=config.poll_timeout_s),
        headers=authorization(),
    )
    await stack.enter_async_context(session)
    probes = [Probe(endpoint, session, picker.usable_models) for endpoint in picker.endpoints]
    errors = await asyncio.gather(*(probe.poll() for probe in probes), return_exceptions=True)
    for probe, error in zip(probes, errors, strict=True):
        if error:
            raise InputError(f"{probe.endpoint.address}: {error}") from error
    tasks = [asyncio.create_task(probe.watch(config.poll_s)) for probe in probes]
    for task in tasks:
        stack.callback(task.cancel)
    return tasks


async def _start_picker(stack: AsyncExitStack, picker: Picker, config: RouteConfig) -> Address:
    address = free_address(config.picker, "picker")
    handler = Processor(picker, round(config.max_body_mb * 1e6)).handler()
    server = grpc.aio.server(handlers=[handler], options=list(_GRPC_OPTIONS.items()))
    # Ready even with no live endpoint, so that a client gets the picker's 503 and its cause.
    checks = health.aio.HealthServicer()
    for service in _HEALTH_SERVICES:
        await checks.set(service, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    server.add_insecure_port(str(address))
    await server.start()
    stack.push_async_callback(server.stop, None)
    return address


def free_address(listener: Listener, key: str) -> Address:
    """Bind the address once on trial, and return it with port 0 replaced by a free one.

    Neither gRPC nor Envoy says plainly why it cannot bind. `key` names the settings in the error.
    """
    address = resolve(listener.host, listener.port)
    try:
        with socket.create_server(
            address, family=socket.AF_INET6 if ":" in address.ip else socket.AF_INET
        ) as trial:
            return address._replace(port=trial.getsockname()[1])
    except OSError as error:
        raise InputError(
            f"cannot listen on {address}, so change {key}.host or {key}.port: {error}"
        ) from error


async def _outlive(process: asyncio.subprocess.Process) -> None:
    raise InputError(f"Envoy ended with status {await process.wait()}")
