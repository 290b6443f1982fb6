# PD-Net+: DINOv2 as the image branch, fusion of features, and a student that sees harder inputs.
_base_ = ['runtime.py', 'scenes.py']

model = dict(
    type='PDNet',
    data_preprocessor=dict(
        type='ScenePreprocessor',
        voxel_size=0.05,
        features=('colour', 'height', 'normal'),
        label_stride=2,
    ),
    backbone_3d=dict(
        type='PDMinkUNet',
        backend='auto',
        stem_kernel=3,
        channels=(96, 96, 128, 192, 128, 96, 96, 64),
        blocks=(1,) * 8,
        fusion_sites=('enc1', 'dec0'),
    ),
    backbone_2d=dict(
        type='DetailDecoder',
        encoder=dict(
            type='TimmEncoder',
            name='vit_base_patch14_reg4_dinov2',
            pretrained='timm/vit_base_patch14_reg4_dinov2.lvd142m',
            size=(448, 336),
            layers=(5, 8, 11),
        ),
        channels=(256, 128, 64),
        dropout=0.2,
    ),
    neck=dict(type='FeatureFusion'),
    head_3d=dict(type='VoxelHead'),
    head_2d=dict(type='PixelHead', channels=64, kernel_size=1),
    loss_seg=dict(type='SegmentationLoss', lovasz_weight=1.0),
    loss_consistency=dict(type='ConsistencyLoss', loss_weight=1.0),
)

train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type='LoadScene', image_size=(320, 240), views=3, candidates=12, training=True),
            dict(type='RandomMotion'),
            dict(type='RandomMirrorViews'),
            dict(type='RandomZoom'),
            dict(type='RandomColourJitter'),
            dict(type='RandomMix', scenes=0.5, patches=0.5, unfused=0.1),
        ]
    )
)

default_hooks = dict(
    teacher=dict(type='EMATeacherHook', momentum=0.99, tested='teacher'),
    pseudo_labels=dict(type='PLOHook', threshold=0.9, cross_modal=False, augment=False),
)
train_cfg = dict(type='SemiSupervisedTrainLoop', labelled_epochs=10, mixed_epochs=40)

_blocks = {f'encoder.net.blocks.{i}.': dict(lr_mult=0.03 * 0.85 ** (11 - i)) for i in range(12)}
optim_wrapper = dict(
    constructor='GroupedOptimWrapperConstructor',
    optimizer=dict(type='AdamW', lr=1e-3, weight_decay=0.05),
    paramwise_cfg=dict(custom_keys={'backbone_2d.encoder': dict(lr_mult=0.004), **_blocks}),
)
param_scheduler = dict(type='WarmupPolyLR', warmup=0.05, power=1.0, by_epoch=False)
