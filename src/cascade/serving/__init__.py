"""Cascade inside a real vLLM server. The names in `__all__` are those that vLLM's flags take."""

from importlib import import_module

__all__ = ["AsyncScheduler", "BudgetLMCacheConnector", "BudgetOffloadingConnector", "Scheduler"]

# Loaded on first use, so that the rest of the package needs neither vLLM nor LMCache.
_HOMES = {
    "AsyncScheduler": "scheduler",
    "BudgetLMCacheConnector": "lmcache_connector",
    "BudgetOffloadingConnector": "offloading_connector",
    "Scheduler": "scheduler",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'cascade.serving' has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
