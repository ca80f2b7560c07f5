"""`python -m argda_scale` is `argda`."""

import sys

from argda_scale.cli import main

if __name__ == "__main__":
    sys.exit(main())
