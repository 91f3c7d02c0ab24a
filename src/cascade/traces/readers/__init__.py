"""Read trace files of any known format. `text` finds the rows, `formats` names their fields."""

from cascade.traces.readers.assemble import read_trace

__all__ = ["read_trace"]
