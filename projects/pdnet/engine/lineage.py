"""Where a run's weights come from: the checkpoints before it, and what those were trained on."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import all_gather_object, get_dist_info

from pdnet.datasets.dataset import SemiSupervisedSceneDataset
from pdnet.datasets.history import History, Trace, Use, trace_all
from pdnet.engine.settings import settings_of
from pdnet.errors import InputError
from pdnet.formats.checkpoint import find_checkpoint, read_checkpoint
from pdnet.scenes import SceneFolder

_DECIDES_A_SCORE = re.compile(
    r'model\.(data_preprocessor\..*|views_per_pass|tile_.*)|default_hooks\.teacher\.tested'
    r'|test_dataloader\.dataset\.pipeline\..*'
)


@dataclass(frozen=True)
class Origin:
    """A set of weights: its checkpoint, if it has one, and that checkpoint's `meta`."""

    path: Path | None
    meta: dict[str, Any]

    @classmethod
    def read(cls, path: str | Path) -> 'Origin':
        return cls(Path(path).absolute(), read_checkpoint(path)['meta'])

    @property
    def scenes(self) -> list[str]:
        """The ids of its own run's training scenes."""
        split = self.meta.get('split', {})
        return [*split.get('labelled', ()), *split.get('unlabelled', ())]

    @cached_property
    def history(self) -> History:
        if 'trained_on' in self.meta:
            return History.from_plain(self.meta['trained_on'], self.meta['split']['val'])
        return _history_from_ids(self, set())

    def credit(self, cfg: Config) -> dict[str, Any]:
        """Whose scores these are, for `metrics.json`, when `cfg` scores the weights.

        Settings that change a score and differ from the trained ones get the prefix 'test:'.
        """
        trained = self.meta.get('settings') or settings_of(self.meta['config'])
        changed = {
            f'test:{key}': value
            for key, value in settings_of(cfg.to_dict()).items()
            if _DECIDES_A_SCORE.fullmatch(key) and trained.get(key) != value
        }
        return dict(
            checkpoint=self.path and str(self.path),
            steps=self.meta.get('iter'),
            seed=self.meta.get('seed'),
            config=self.meta.get('name') or config_name(cfg),
            data_root=str(cfg.data_root),
            settings=trained | changed,
        )


def config_name(cfg: Config) -> str:
    return Path(cfg.filename or 'config').stem


def inherited(cfg: Config, start: Origin | None) -> History:
    """What a run learns of before its first step: from its starting weights and from teachers."""
    hooks = [*cfg.get('default_hooks', {}).values(), *(cfg.get('custom_hooks') or ())]
    teachers = [
        find_checkpoint(str(hook.get('teacher'))) for hook in hooks if isinstance(hook, dict)
    ]
    taught = [Origin.read(path).history for path in teachers if path.is_file()]
    own = start.history if start else History()
    return own.then((use for history in taught for use in history.uses), own.val)


def with_training(history: History, dataset: SemiSupervisedSceneDataset) -> History:
    """The history after a run on this dataset. The ranks share the reading."""
    rank, ranks = get_dist_info()
    places = range(len(dataset))[rank::ranks]
    traces = trace_all([dataset.scenes[place] for place in places])
    shares = all_gather_object(list(zip(traces, map(dataset.use_at, places), strict=True)))
    return history.then((use for share in shares for use in share), dataset.split.val)


def _history_from_ids(origin: Origin, visited: set[Path]) -> History:
    """pdnet 0.1 stored ids only. Its scene folder and its `load_from` tell more while they last."""
    config, traces = origin.meta['config'], {}
    try:
        folder = SceneFolder(str(config.get('data_root')))
    except (InputError, OSError):
        pass
    else:
        present = sorted(set(origin.scenes) & set(folder.ids))
        traces = {each.id: each for each in trace_all(list(map(folder.scene, present)))}
    labelled = set(origin.meta.get('split', {}).get('labelled', ()))
    uses = [(traces.get(scene, Trace(scene)), Use(scene in labelled)) for scene in origin.scenes]
    parent = Path(str(config.get('load_from'))).absolute()
    try:
        earlier = None if parent in visited else Origin.read(parent)
    except (InputError, OSError):
        earlier = None
    return (_history_from_ids(earlier, visited | {parent}) if earlier else History()).then(uses)
