"""Read Weka's format, which AgentX shares: a JSON object for each session, with its sub-agents inside it.

`files` decodes the sessions, `ids` finds what their prompts share, `links` finds which reply each request follows,
and `assemble` makes the trace.
"""

from cascade.traces.readers.weka.assemble import read_weka
from cascade.traces.readers.weka.files import is_weka

__all__ = ["is_weka", "read_weka"]
