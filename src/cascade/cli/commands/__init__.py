"""A module a command. Each names its file in conf/ as CONFIG, and has a `main` that takes the overrides."""
