"""Gather work dirs into a Markdown table.

Runs that differ only in their seeds share a row, with the mean and the standard deviation. The
paper's figures follow where it has the same experiment.
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('work_dirs', nargs='+', type=Path, metavar='DIR', help='a work dir')


def run(args: argparse.Namespace) -> None:
    from pdnet.evaluation.gather import read_run, results_table

    folders = {folder.resolve(): folder for folder in args.work_dirs}.values()
    print(results_table([read_run(folder) for folder in folders]), end='')
