"""Containers that link the rows of a table, so that the engine never allocates."""
