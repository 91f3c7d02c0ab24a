"""Route requests among vLLM servers, as Envoy's Endpoint Picker. For example:

cascade route endpoints=[http://127.0.0.1:8001,http://127.0.0.1:8002] router=llm_d envoy.binary=envoy
cascade route endpoints=[http://127.0.0.1:8001,http://127.0.0.1:8002] fitted=laar.json envoy.binary=envoy
cascade route endpoints=[http://127.0.0.1:8001,http://127.0.0.1:8002] policy.path=mine.py envoy.binary=envoy
"""

import asyncio
import shlex
import signal
from pathlib import Path

from cascade.config import outputs
from cascade.config.compose import checked, compose, key_of
from cascade.errors import InputError
from cascade.router.config import RouteConfig
from cascade.router.serve import serving

CONFIG = "route"


def main(overrides: list[str]) -> None:
    if "policy" in map(key_of, overrides):
        raise InputError("the picker runs no named policy; give it router=NAME or policy.path=FILE")
    config = checked(compose(CONFIG, overrides), RouteConfig)
    outputs.check_outputs(Path(config.out).expanduser(), outputs.ROUTE)
    asyncio.run(_route(config))


async def _route(config: RouteConfig) -> None:
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with serving(config) as router:
        print(f"The picker ({router.picker.name}) listens on {router.picker_address}.")
        if not config.envoy.binary:
            print(f"Start Envoy with: envoy -c {shlex.quote(str(router.envoy_config))}")
        print(f"Send requests to {router.url}", flush=True)
        tasks = [asyncio.create_task(stop.wait()), *router.tasks]
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if not stop.is_set():
            ended.pop().result()
