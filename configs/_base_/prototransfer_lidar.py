# What ProtoTransfer's two outdoor configs share: the supplement's schedule, and 2DPASS's sizes.
_base_ = 'prototransfer.py'

model = dict(
    data_preprocessor=dict(
        voxel_size=0.1,
        features=('xy', 'height', 'intensity', 'from_mean', 'from_corner'),
        depth_tolerance=None,  # a single sweep is too sparse for an occlusion test
    )
)

_points_only = dict(type='LoadScene', image_size=(32, 32), views=0, centre=False)
val_dataloader = dict(dataset=dict(pipeline=[_points_only]))
test_dataloader = dict(dataset=dict(pipeline=[_points_only]))
val_evaluator = dict(distances=(10, 20, 30, 40, 50))
test_evaluator = dict(distances=(10, 20, 30, 40, 50))

train_cfg = dict(val_interval=10000)
default_hooks = dict(checkpoint=dict(interval=2500))
optim_wrapper = dict(
    optimizer=dict(type='SGD', lr=0.24, momentum=0.9, nesterov=True, weight_decay=1e-4),
    clip_grad=dict(max_norm=1),
)
param_scheduler = dict(type='CosineAnnealingLR', eta_min=1e-5, by_epoch=False)
