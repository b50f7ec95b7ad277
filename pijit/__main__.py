"""Makes `python -m pijit` the same as the `pijit` command."""

import sys

from pijit.tools.cli import main

if __name__ == "__main__":
    sys.exit(main())
