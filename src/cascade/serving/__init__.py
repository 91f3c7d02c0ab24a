"""Cascade inside a real vLLM server."""
