"""The released name of the slowed disk tier, which `--kv-transfer-config` flags may hold."""

from cascade.live.throttle import ThrottledTier

__all__ = ["ThrottledTier"]
