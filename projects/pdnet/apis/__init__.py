"""pdnet from Python.

from pdnet.apis import Predictor
predictor = Predictor('work_dirs/pdnet_demo/iter_360.pth')
labels = predictor('scans/hall').labels

Each name is imported when it is first used, so that a `Session` does not wait for OpenMMLab.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pdnet.apis.fitting import fit as fit
    from pdnet.apis.labelling import Report as Report
    from pdnet.apis.labelling import label_scenes as label_scenes
    from pdnet.apis.prediction import Prediction as Prediction
    from pdnet.apis.predictor import Predictor as Predictor
    from pdnet.apis.session import Session as Session
    from pdnet.apis.training import test as test
    from pdnet.apis.training import train as train
    from pdnet.scenes.check_folder import check as check
    from pdnet.sources.scans import prepare_scans as prepare_scans

_MODULES = dict(
    Prediction='apis.prediction',
    Predictor='apis.predictor',
    Report='apis.labelling',
    Session='apis.session',
    check='scenes.check_folder',
    fit='apis.fitting',
    label_scenes='apis.labelling',
    prepare_scans='sources.scans',
    test='apis.training',
    train='apis.training',
)
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    return getattr(import_module(f'pdnet.{_MODULES[name]}'), name)


def __dir__() -> list[str]:
    return __all__
