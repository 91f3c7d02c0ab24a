"""What the Snakefile imports and runs. It joins the studies into one pipeline, and alone here reads conf/."""
