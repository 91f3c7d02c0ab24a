"""The figures. Each is a function from a run to a Chart, and catalogue.py names their files."""
