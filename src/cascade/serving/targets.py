"""A request's class and TTFT target, from its `vllm_xargs`. Clients write those, so nothing is assumed."""

from collections.abc import Mapping
from typing import NamedTuple

from cascade.serving.settings import PluginSettings

CLASS_KEY, SLO_KEY = "slo_class", "ttft_slo_s"
MAX_SLO_S = 86_400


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


def _default(settings: PluginSettings, invalid_key: str) -> Target:
    return Target(settings.default_class, settings.classes[settings.default_class].ttft_s, invalid_key)
