"""The names under which released Snakefiles import `upkeep`."""

from analysis.pipeline.upkeep import discard_damaged
from analysis.pipeline.upkeep import lock_store as claim_store

__all__ = ["claim_store", "discard_damaged"]
