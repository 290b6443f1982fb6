# PD-Net+ sized for two CPU cores: the encoder is frozen, and sees each image once.
_base_ = 'pdnet_plus_nyuv2_20p.py'

model = dict(
    data_preprocessor=dict(voxel_size=0.08),
    backbone_3d=dict(stem_channels=16, channels=(64, 64, 96, 64, 48, 32), blocks=(1,) * 6),
    backbone_2d=dict(encoder=dict(frozen=True), channels=(192, 64), detail_channels=16),
    neck=dict(width=32),
)
train_dataloader = dict(
    batch_size=4,
    dataset=dict(
        pipeline=[
            dict(type='LoadScene', image_size=(320, 240), views=3, candidates=12, training=True),
            dict(type='RandomPointDropout', min_share=0.75, max_share=0.85),
            dict(type='RandomMotion'),
            dict(type='RandomColourJitter', images=False),
            dict(type='RandomMix', scenes=0.5, unfused=0.1),
        ]
    ),
)
train_cfg = dict(max_iters=2000, val_interval=2000)
default_hooks = dict(features=dict(type='FeatureCacheHook'))
optim_wrapper = dict(optimizer=dict(lr=2e-3))
