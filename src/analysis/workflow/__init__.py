"""What the Snakefile imports and runs. It composes the settings, and joins the studies into one pipeline."""
