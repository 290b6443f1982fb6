"""Time pdnet and spconv side by side. docs/performance.md gives the method."""

import argparse
import sys

import pdnet.plugin  # noqa: F401
from pdnet.benchmark import suite
from pdnet.errors import InputError

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=suite.__doc__)
    suite.add_arguments(parser)
    try:
        suite.run(parser.parse_args())
    except InputError as error:
        sys.exit(f'benchmark: {error}')
