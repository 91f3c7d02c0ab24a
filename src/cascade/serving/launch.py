"""`python -m cascade.serving.launch`, the released name of `cascade.live.launch`."""

import sys

from cascade.live.launch import main

if __name__ == "__main__":
    main(sys.argv[1:])
