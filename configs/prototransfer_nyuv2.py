# ProtoTransfer indoors, on a short schedule. The points have no colour, as a LiDAR's have none.
_base_ = '_base_/prototransfer.py'

data_root = 'data/nyuv2'

model = dict(
    data_preprocessor=dict(
        voxel_size=0.05, features=('height', 'normal', 'from_mean', 'from_corner')
    ),
    backbone_3d=dict(strides=(1, 2, 4, 8, 16)),
    backbone_2d=dict(pretrained='timm/resnet34.tv_in1k'),
    bank=dict(momentum=0.9),
)

train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type='LoadScene', image_size=(320, 240), views=1, training=True),
            dict(type='RandomPointDropout', max_share=0.75),
            dict(type='RandomMotion'),
            dict(type='RandomCropViews', size=(288, 224)),
            dict(type='RandomMirrorViews'),
            dict(type='RandomColourJitter'),
        ]
    )
)
_points_only = dict(type='LoadScene', image_size=(32, 32), views=0)
test_dataloader = dict(dataset=dict(pipeline=[_points_only]))
# NYUv2's validation frames are among the 795 that this trains on.
val_dataloader = val_evaluator = val_cfg = None

train_cfg = dict(max_iters=1000)
optim_wrapper = dict(
    optimizer=dict(type='AdamW', lr=3e-3, weight_decay=0.01),
    paramwise_cfg=dict(custom_keys={'backbone_2d.encoder': dict(lr_mult=0.1)}),
)
param_scheduler = dict(type='WarmupPolyLR', power=1.0, warmup=0.05, by_epoch=False)
default_hooks = dict(checkpoint=dict(interval=1000))
