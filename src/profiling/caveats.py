"""What a reader should know before relying on a simulated result."""

from dataclasses import replace

from cascade.config.schema import Config
from cascade.results.result import Result


def caveats(config: Config) -> dict[str, str]:
    """Return each sentence that applies, under its key in the summary."""
    return {}


def with_caveats(result: Result, config: Config) -> Result:
    return replace(result, summary=result.summary | caveats(config))
