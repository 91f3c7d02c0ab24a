"""Start the probes, the picker and, if asked, Envoy."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import grpc

from cascade.errors import InputError
from cascade.files import read_json
from cascade.live.client import authorization
from cascade.router import envoy
from cascade.router.config import Address, Listener, RouteConfig, endpoint_address, resolve
from cascade.router.fitted import Fitted
from cascade.router.picker import Endpoint, Picker
from cascade.router.probe import Probe
from cascade.router.processor import Processor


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
    fitted = read_json(Path(config.fitted).expanduser(), Fitted) if config.fitted else None
    picker = Picker([Endpoint(address) for address in addresses], config.router, fitted, config.alpha)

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
        envoy.write_config(path, listener, own_address, addresses, config.envoy.timeout_s)
        if binary:
            process = await stack.enter_async_context(envoy.running(binary, path, listener))
            tasks.append(asyncio.create_task(_outlive(process)))
            stack.callback(tasks[-1].cancel)
        yield Router(picker, own_address, f"http://{listener.reachable()}", path, tasks)


async def _start_probes(
    stack: AsyncExitStack, picker: Picker, config: RouteConfig
) -> list["asyncio.Task[None]"]:
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=config.poll_timeout_s),
        headers=authorization(),
    )
    await stack.enter_async_context(session)
    probes = [Probe(endpoint, session, picker.choose_model) for endpoint in picker.endpoints]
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
    server = grpc.aio.server(
        handlers=[handler], options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", -1)]
    )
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
