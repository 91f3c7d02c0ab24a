"""Envoy's config, and an Envoy that lasts as long as the picker."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import jinja2

from cascade.errors import InputError
from cascade.files import write_text
from cascade.router import messages
from cascade.router.config import Address
from cascade.router.request import SESSION_HEADER, SESSION_ID_HEADERS, TRIED_HEADER

_TEMPLATE = Path(__file__).with_name("envoy.yaml.jinja")


def write_config(
    path: Path,
    listener: Address,
    picker: Address,
    endpoints: Sequence[Address],
    timeout_s: float,
    report_first_token: bool,
) -> None:
    template = jinja2.Template(
        _TEMPLATE.read_text(), undefined=jinja2.StrictUndefined, keep_trailing_newline=True
    )
    text = template.render(
        listener=listener,
        picker=picker.reachable(),
        endpoints=endpoints,
        timeout=f"{timeout_s:.3f}s",
        headers=[":method", ":path", TRIED_HEADER, SESSION_HEADER, *SESSION_ID_HEADERS],
        report_first_token=report_first_token,
        request_id=messages.REQUEST_ID,
        first_token_of=messages.FIRST_TOKEN_OF,
        destination=messages.DESTINATION,
        destination_namespace=messages.DESTINATION_NAMESPACE,
        subset_namespace=messages.SUBSET_NAMESPACE,
    )
    write_text(path, text)


@asynccontextmanager
async def running(binary: str, config: Path, listener: Address) -> AsyncIterator[asyncio.subprocess.Process]:
    """Start Envoy, yield its process once `listener` accepts connections, and stop it afterwards."""
    program = shutil.which(Path(binary).expanduser())
    if program is None:
        raise InputError(f"envoy.binary: there is no program {binary!r}")
    process = await asyncio.create_subprocess_exec(
        program, "--config-path", config, "--disable-hot-restart", "--log-level", "error"
    )
    try:
        while not await _accepts(listener.reachable()):
            if process.returncode is not None:
                raise InputError(f"Envoy did not start, and ended with status {process.returncode}")
            await asyncio.sleep(0.02)
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


async def _accepts(address: Address) -> bool:
    try:
        _, writer = await asyncio.open_connection(*address)
    except OSError:
        return False
    writer.close()
    return True
