"""Read traces from files and DataFrames.

A `source` gives batches of columns, `layout` says which column has which role, and `cells` turns the columns
into arrays. PyArrow does both steps a column at a time. Python takes over where a batch is not plain, so it
alone knows the odd spellings, and it words every error.
"""

from cascade.traces.readers.assemble import read_frame, read_trace

__all__ = ["read_frame", "read_trace"]
