"""A released name of `analysis.pipeline.tracking`."""
