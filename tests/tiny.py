# PD-Net so small that a step takes a blink. Half of the synthetic rooms are labelled.
_base_ = '../configs/_base_/pdnet.py'

model = dict(
    precision='float32',
    data_preprocessor=dict(voxel_size=0.2),
    backbone_3d=dict(stem_channels=8, stem_kernel=3, channels=(8,) * 8, blocks=(1,) * 8),
    backbone_2d=dict(
        encoder=dict(depth=18, stem_channels=4, base_channels=4),
        pretrained=None,
        encoder_channels=(4, 8, 16, 32),
        channels=(8, 8, 8),
        blocks=(1, 1, 1),
    ),
    head_2d=dict(channels=8),
)
_load = dict(type='LoadScene', image_size=(64, 48))
train_dataloader = dict(
    batch_size=2,
    num_workers=0,
    dataset=dict(
        labelled_ratio=0.5,
        pipeline=[
            dict(_load, views=2, training=True),
            dict(type='RandomMotion'),
            dict(type='RandomMirrorViews'),
            dict(type='RandomColourJitter'),
        ],
    ),
)
val_dataloader = dict(num_workers=0, dataset=dict(pipeline=[_load]))
test_dataloader = dict(num_workers=0, dataset=dict(pipeline=[_load]))
train_cfg = dict(max_iters=6)
default_hooks = dict(logger=dict(interval=1))
