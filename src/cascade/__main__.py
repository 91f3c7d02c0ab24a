"""`python -m cascade` is the `cascade` command."""

import sys

from cascade.cli.main import main

sys.exit(main())
