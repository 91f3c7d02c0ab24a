"""A request's class, TTFT target and tenant, from its `vllm_xargs`. Clients write those, so nothing is assumed."""

from collections.abc import Mapping
from typing import NamedTuple

from cascade.serving.settings import PluginSettings

CLASS_KEY, SLO_KEY, TENANT_KEY = "slo_class", "ttft_slo_s", "tenant"
MAX_SLO_S = 86_400
MAX_TENANT_LENGTH = 256


class Target(NamedTuple):
    class_name: str
    ttft_s: float
    invalid_key: str | None = None


def read_target(settings: PluginSettings, xargs: Mapping[str, object] | None) -> Target:
    """Return the request's class and target. Its own SLO wins over its class's.

    If either cannot be used, it gets the default class, and `invalid_key` names the key at fault.
    """
    xargs = xargs or {}
    name = xargs.get(CLASS_KEY, settings.default_class)
    if not isinstance(name, str) or name not in settings.classes:
        return _default(settings, CLASS_KEY)
    if SLO_KEY not in xargs:
        return Target(name, settings.classes[name].ttft_s)
    slo_s = xargs[SLO_KEY]
    if isinstance(slo_s, bool) or not isinstance(slo_s, int | float) or not 0 < slo_s <= MAX_SLO_S:
        return _default(settings, SLO_KEY)
    return Target(name, float(slo_s))


def read_tenant(xargs: Mapping[str, object] | None, class_name: str) -> str | None:
    """Return the request's tenant, which is its class if it names none, or None if the name cannot be used."""
    name = xargs.get(TENANT_KEY, class_name) if xargs else class_name
    name = str(name) if type(name) is int and abs(name) < 2**64 else name
    return name if isinstance(name, str) and len(name) <= MAX_TENANT_LENGTH else None


def _default(settings: PluginSettings, invalid_key: str) -> Target:
    return Target(settings.default_class, settings.classes[settings.default_class].ttft_s, invalid_key)
