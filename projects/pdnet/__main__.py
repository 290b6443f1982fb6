"""`python -m pdnet`, the same as the `pdnet` command."""

import sys

from pdnet.cli import main

if __name__ == '__main__':
    sys.exit(main())
