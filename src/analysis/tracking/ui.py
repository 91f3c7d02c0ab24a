"""The released name of `python -m analysis.pipeline.tracking.ui`."""

from analysis.pipeline.tracking.ui import main

if __name__ == "__main__":
    main()
