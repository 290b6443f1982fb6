"""The `pdnet` command.

Each command is a module with a docstring, `add_arguments(parser)` and `run(args)`. It imports torch
and OpenMMLab inside `run`, so that `--help` answers at once.
"""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence

from pdnet import __version__
from pdnet.errors import InputError

COMMANDS = (
    'demo',
    'prepare',
    'check',
    'label',
    'fit',
    'train',
    'test',
    'predict',
    'view',
    'strip',
    'gather',
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog='pdnet', description='Segment point clouds and their images together from few labels.'
    )
    parser.add_argument('--version', action='version', version=__version__)
    commands = parser.add_subparsers(title='commands', metavar='COMMAND', required=True)
    for name in COMMANDS:
        module = importlib.import_module(f'pdnet.cli.{name}')
        text = module.__doc__ or ''
        command = commands.add_parser(name, help=text.partition('\n')[0], description=text)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a name's letters
        sys.stdout.reconfigure(errors='backslashreplace')
    try:
        return args.run(args) or 0
    except (InputError, OSError) as error:
        print(f'pdnet: {error}', file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
