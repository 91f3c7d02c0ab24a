"""Readers of the files that describe a Hugging Face checkpoint."""
