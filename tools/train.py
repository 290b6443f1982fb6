"""The same as `pdnet train`, where mmdetection3d's users look for it."""

import sys

from pdnet.cli import main

if __name__ == '__main__':
    sys.exit(main(['train', *sys.argv[1:]]))
