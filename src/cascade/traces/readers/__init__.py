"""Read traces from files and DataFrames.

A `source` gives batches of columns, `layout` says which column has which role, and `cells` turns the columns
into arrays. PyArrow does both steps a column at a time. Python takes over where a batch is not plain, so it
alone knows the odd spellings, and it words every error. JSON that is not a request on each line is first made
into rows by `nested`, and `counts` makes whole prompts of the counts that some logs keep apart.
"""

from cascade.traces.readers.assemble import read_frame, read_trace

__all__ = ["read_frame", "read_trace"]
