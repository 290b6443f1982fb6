# mmdetection3d's own MinkUNet, unchanged, made semi-supervised by our loop and hooks. Needs spconv.
_base_ = ['../_base_/runtime.py', '../_base_/scenes.py']

model = dict(
    type='MinkUNet',
    data_preprocessor=dict(type='StockVoxelPreprocessor', voxel_size=0.05),
    backbone=dict(
        type='MinkUNetBackbone',
        in_channels=6,  # x, y, z and colour
        encoder_channels=[32, 64, 128, 256],
        decoder_channels=[256, 128, 96, 96],
        sparseconv_backend='spconv',
    ),
    decode_head=dict(  # the runner fills in num_classes
        type='MinkUNetHead',
        channels=96,
        dropout_ratio=0,
        loss_decode=dict(type='mmdet.CrossEntropyLoss', avg_non_ignore=True),
    ),
)

_load = dict(type='LoadScene', image_size=(320, 240), views=0)
_pack = dict(type='PackStockInputs')
_collate = dict(type='pseudo_collate')
train_dataloader = dict(
    collate_fn=_collate,
    dataset=dict(
        labelled_ratio=0.2,
        pipeline=[
            dict(_load, training=True),
            dict(type='RandomMotion'),
            dict(type='RandomColourJitter'),
            _pack,
        ],
    ),
)
val_dataloader = dict(collate_fn=_collate, dataset=dict(pipeline=[_load, _pack]))
test_dataloader = dict(collate_fn=_collate, dataset=dict(pipeline=[_load, _pack]))

default_hooks = dict(
    teacher=dict(type='EMATeacherHook', momentum=0.999),
    pseudo_labels=dict(type='SelfTrainingHook', threshold=0.9),
    links=None,
)
train_cfg = dict(type='SemiSupervisedTrainLoop', labelled_epochs=100, mixed_epochs=50)
optim_wrapper = dict(optimizer=dict(type='SGD', lr=0.1, momentum=0.9, weight_decay=1e-4))
param_scheduler = dict(type='WarmupPolyLR', power=0.9, by_epoch=False)
