"""The name under which released Snakefiles import `Pipeline`."""

from analysis.workflow.pipeline import Pipeline

__all__ = ["Pipeline"]
