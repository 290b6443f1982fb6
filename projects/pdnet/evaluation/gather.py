"""Gather work dirs into a Markdown table, with mean and spread over seeds, beside the paper's."""

import ast
import csv
import json
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from mmengine.config import Config

from pdnet.config import parse_options, shipped_configs
from pdnet.errors import InputError

Settings = dict[str, Any]
"""A config by dotted keys, as `--cfg-options` spells them."""

FIGURES = ('3d/mIoU', '3d/mAcc', '3d/OA', '2d/mIoU', '2d/mAcc', '2d/OA')
RATIO = 'train_dataloader.dataset.labelled_ratio'
_INCIDENTAL = re.compile(
    r'(.*\.)?(seed|split_seed|data_root|classes|num_classes|out_file|num_workers|pin_memory)'
    r'|work_dir|launcher|resume|test_dataloader\.dataset\.split|_.*'
)
"""Settings that do not make a run another experiment, or that have a column of their own."""


@dataclass(frozen=True)
class Run:
    """What a work dir says of its run."""

    name: str
    settings: Settings
    seed: object
    data: str
    steps: int | None
    figures: dict[str, float]


def read_run(folder: Path) -> Run:
    """The scores in a work dir, with the settings of the last run that trained there."""
    if not (folder / 'metrics.json').is_file():
        raise InputError(f'{folder} has no metrics.json: it is no work dir, or has no scores yet')
    configs = sorted(folder.glob('*.py'))
    if len(configs) != 1:
        raise InputError(f'{folder} holds {len(configs)} configs, where a work dir has one')
    # Testing in the same work dir writes its own config over the one that trained.
    logs = folder.glob('*/vis_data/scalars.json')
    log = max((log for log in logs if b'"loss"' in log.read_bytes()), default=None)
    try:
        source = configs[0] if log is None else log.with_name('config.py')
        config = _read_config(source)
        lines = [] if log is None else log.read_bytes().splitlines()
        metrics = json.loads((folder / 'metrics.json').read_bytes())
        return Run(
            name=configs[0].stem,
            settings=_settings(config) | ({'load_from': None} if log is None else {}),
            seed=config['randomness']['seed'],
            data=f'{config["data_root"]} {metrics["split"]}',
            steps=max((json.loads(line)['step'] for line in lines), default=None),
            figures={name: float(metrics[name]) for name in FIGURES if name in metrics},
        )
    except (AttributeError, KeyError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(f'{folder} has a damaged config, log or metrics.json: {error}') from error


def results_table(runs: Sequence[Run]) -> str:
    """One row for the runs that differ only in their seeds, then the paper's row if it has one."""
    groups: dict[tuple, list[Run]] = defaultdict(list)
    for run in runs:
        groups[run.name, _changes(run, runs), run.data, run.steps].append(run)
    rows = [['run', 'data', 'steps', 'seeds', *FIGURES], ['---'] * 4 + ['---:'] * len(FIGURES)]
    for (name, changes, data, steps), group in groups.items():
        label = ' '.join(map(_code, (name, *changes)))
        seeds = _code(', '.join(str(run.seed) for run in group))
        means = [_spread([run.figures.get(figure) for run in group]) for figure in FIGURES]
        rows.append([label, _code(data), '-' if steps is None else f'{steps:d}', seeds, *means])
        if paper := _paper_row(group[0]):
            label = f'*the paper, Table {paper["table"]}: {paper["row"]}*'
            quoted = [f'*{paper[figure]}*' if paper[figure] else '-' for figure in FIGURES]
            rows.append([label, f'*{paper["data"]}*', '', '', *quoted])
    return ''.join(f'| {" | ".join(row)} |\n' for row in rows)


@cache
def paper_rows() -> list[dict[str, str]]:
    """The paper's figures, each with the config and the override that repeat its experiment."""
    text = files('pdnet.evaluation').joinpath('paper.csv').read_text(encoding='utf-8')
    return list(csv.DictReader(text.splitlines()))


def _paper_row(run: Run) -> dict[str, str] | None:
    """The row of the run's config that agrees with it in every setting that the paper varies."""
    name = 'pdnet_scannet_20p' if run.name.startswith('pdnet_scannet_') else run.name
    varied = {RATIO, *(row['override'].partition('=')[0] for row in paper_rows())}
    for row in paper_rows():
        if row['config'] == name:
            options = parse_options([f'{RATIO}={row["labelled"]}', *row['override'].split()])
            expected = _shipped(name) | options
            if all(run.settings.get(key) == expected.get(key) for key in varied):
                return row
    return None


def _changes(run: Run, runs: Sequence[Run]) -> tuple[str, ...]:
    """Where a run departs from its shipped config, or else from the runs of the same name."""
    if run.name in shipped_configs():
        others = [_shipped(run.name)]
    else:
        others = [other.settings for other in runs if other.name == run.name]
    own = run.settings
    keys = {key for other in others for key in other | own if other.get(key) != own.get(key)}
    return tuple(f'{key}={own.get(key)}' for key in sorted(keys))


@cache
def _shipped(name: str) -> Settings:
    config = Config.fromfile(shipped_configs()[name], import_custom_modules=False)
    return _settings(config.to_dict())


def _settings(config: dict[str, Any]) -> Settings:
    if config.get('resume'):
        config = config | dict(load_from=None)
    return {key: value for key, value in _flatten(config) if not _INCIDENTAL.fullmatch(key)}


def _flatten(node: Any, path: tuple = ()) -> Iterator[tuple[str, Any]]:
    if isinstance(node, list | tuple) and any(isinstance(item, dict) for item in node):
        node = dict(enumerate(node))
    if isinstance(node, dict):
        for key, value in node.items():
            yield from _flatten(value, (*path, key))
    else:
        yield '.'.join(map(str, path)), list(node) if isinstance(node, tuple) else node


def _read_config(path: Path) -> dict[str, Any]:
    """Read a config that a runner dumped, without running it: work dirs get passed around."""
    statements: Any = _DictCalls().visit(ast.parse(path.read_bytes())).body
    return {line.targets[0].id: ast.literal_eval(line.value) for line in statements}


class _DictCalls(ast.NodeTransformer):
    """Spells dict(a=1) and dict({'a': 1}) as the literal {'a': 1}."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if ast.unparse(node.func) != 'dict':
            return node
        if node.args:
            return node.args[0]
        keys: list[ast.expr | None] = [ast.Constant(keyword.arg) for keyword in node.keywords]
        return ast.Dict(keys, [keyword.value for keyword in node.keywords])


def _spread(values: Sequence[float | None]) -> str:
    """The mean and the sample standard deviation, if every run has the figure."""
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return '-'
    mean = f'{statistics.mean(known):.2f}'
    return f'{mean} ± {statistics.stdev(known):.2f}' if len(known) > 1 else mean


def _code(text: str) -> str:
    """A code span in a table's cell, which shows any text as it is, on one line."""
    text = re.sub(r'[\s\x00-\x1f]', ' ', text).replace('|', r'\|')
    longest = max(map(len, re.findall('`+', text)), default=0)
    fence, space = '`' * (longest + 1), ' ' * bool(longest)
    return f'{fence}{space}{text}{space}{fence}'
