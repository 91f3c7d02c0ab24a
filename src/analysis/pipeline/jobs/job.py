"""What every job has in common."""

from typing import ClassVar

import msgspec

from cascade.files import FORMAT_VERSION, digest
from cascade.source import code_digest


class Job(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    """One process of the pipeline. It is stored as JSON, and holds all that it needs.

    Slow imports go inside `run`, since planning imports every job.
    """

    # Where a job that writes into the store puts its output: STORE/`stage`/NAME`suffix`.
    stage: ClassVar[str]
    suffix: ClassVar[str] = ".json"

    output: str
    format_version: int = FORMAT_VERSION

    @classmethod
    def code(cls) -> str:
        """Return a digest of the module that defines this kind of job, and of all that it imports."""
        return code_digest(cls.__module__)

    def key(self) -> str:
        """Return a name that changes whenever the job must run again."""
        return digest(self, self.code())

    def inputs(self) -> list[str]:
        """Return the files that the job reads, which are mostly other jobs' outputs."""
        return []

    def run(self) -> None:
        """Write `output`. The inputs must exist."""
        raise NotImplementedError


class LiveJob(Job, frozen=True):
    """Part of a measurement on live servers. That takes hours, so only new settings repeat it, and no edit does."""

    def key(self) -> str:
        return digest(self)
