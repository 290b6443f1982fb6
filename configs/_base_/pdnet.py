# PD-Net with the paper's settings, and BPNet's where the paper is silent.
_base_ = ['runtime.py', 'scenes.py']

model = dict(
    type='PDNet',
    data_preprocessor=dict(type='ScenePreprocessor', voxel_size=0.05),
    backbone_3d=dict(type='PDMinkUNet', backend='auto'),  # MinkUNet18A
    backbone_2d=dict(
        type='ImageUNet',
        encoder=dict(type='FusedResNet', depth=34),
        pretrained='timm/resnet34.tv_in1k',
    ),
    neck=dict(type='DualModalFusion', heads=4),
    head_3d=dict(type='VoxelHead'),
    head_2d=dict(type='PixelHead'),
    loss_seg=dict(type='SegmentationLoss'),
    loss_consistency=dict(type='ConsistencyLoss', loss_weight=5.0),
)

default_hooks = dict(
    teacher=dict(type='EMATeacherHook', momentum=0.999, tested='student'),
    pseudo_labels=dict(type='PLOHook', threshold=0.9),
)
train_cfg = dict(type='SemiSupervisedTrainLoop', labelled_epochs=100, mixed_epochs=50)

# The paper's base rate of 0.01 is the pretrained encoder's. Everything else gets ten times that.
optim_wrapper = dict(
    constructor='GroupedOptimWrapperConstructor',
    optimizer=dict(type='SGD', lr=0.1, momentum=0.9, weight_decay=1e-4),
    paramwise_cfg=dict(custom_keys={'backbone_2d.encoder': dict(lr_mult=0.1)}),
)
param_scheduler = dict(type='WarmupPolyLR', power=0.9, by_epoch=False)
auto_scale_lr = dict(enable=False, base_batch_size=16)
