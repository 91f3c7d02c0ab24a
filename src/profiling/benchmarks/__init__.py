"""Read the results of benchmarks of a real server, as points to calibrate on.

Each tool has a reader, which yields a `Run` for each benchmark in a file. `files` finds the files and
their readers, and `checks` compares the runs with each other and with the deployment.
"""
