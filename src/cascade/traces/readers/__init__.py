"""Read trace files: `text` and `parquet` find the cells, `layout` their meaning, and `cells` their values."""

from cascade.traces.readers.assemble import read_frame, read_trace

__all__ = ["read_frame", "read_trace"]
