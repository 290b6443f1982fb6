"""The same as `pdnet test`, where mmdetection3d's users look for it."""

import sys

from pdnet.cli import main

if __name__ == '__main__':
    sys.exit(main(['test', *sys.argv[1:]]))
