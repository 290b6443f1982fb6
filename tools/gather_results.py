"""The same as `pdnet gather`: work dirs to a Markdown table."""

import sys

from pdnet.cli import main

if __name__ == '__main__':
    sys.exit(main(['gather', *sys.argv[1:]]))
