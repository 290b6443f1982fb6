# ProtoTransfer's model. The bank's numbers and the threshold are ours: see docs/prototransfer.md.
_base_ = ['runtime.py', 'scenes.py']

model = dict(
    type='ProtoTransfer',
    data_preprocessor=dict(type='ScenePreprocessor'),
    backbone_3d=dict(type='SPVCNNEncoder', channels=64, strides=(1, 2, 4, 8), backend='auto'),
    backbone_2d=dict(type='ImageFCN', encoder=dict(type='FusedResNet', depth=34), pretrained=None),
    channels=128,
    bank=dict(type='PrototypeBank', momentum=0.99, temperature=0.1, loss_weight=1.0),
    unmatched_threshold=0.9,
    head='learned',  # or 'prototype'; one checkpoint serves both
    loss_seg=dict(type='SegmentationLoss', lovasz_weight=1.0),
)

default_hooks = dict(cameras=dict(type='CameraWeightsHook'))
train_dataloader = dict(batch_size=8)
train_cfg = dict(type='SemiSupervisedTrainLoop', mixed_epochs=0)
optim_wrapper = dict(constructor='GroupedOptimWrapperConstructor')
auto_scale_lr = dict(enable=False, base_batch_size=8)
