"""The settings: their typed schemas, and their composition by Hydra from the files in conf/."""
