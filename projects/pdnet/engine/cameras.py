"""Keep ProtoTransfer's image branch out of the model that is tested."""

from typing import Any

from mmdet3d.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import BaseLoop, Runner

from pdnet.engine.teacher import student_of

_PREFIX = 'cameras.'


@HOOKS.register_module()
class CameraWeightsHook(Hook):
    """Saves the `CameraBranch` beside the tested weights, and loads it only to train on.

    The checkpoint's `state_dict` and its config then describe a model of points alone.
    """

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        state = checkpoint['state_dict']
        names = [name for name in state if name.startswith(_PREFIX)]
        checkpoint['cameras'] = {name: state.pop(name) for name in names}
        checkpoint['meta']['config']['model']['backbone_2d'] = None

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        model: Any = student_of(runner)
        if not isinstance(runner._train_loop, BaseLoop):  # it is built only for training
            model.cameras = None
        elif model.cameras is not None:
            weights = checkpoint.get('cameras')
            if not weights:  # a stripped checkpoint
                model.cameras.backbone_2d.init_weights()
                weights = model.cameras.state_dict(prefix=_PREFIX)
            checkpoint['state_dict'] |= weights
