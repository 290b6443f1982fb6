# ProtoTransfer on SemanticKITTI, with 2DPASS's small network.
_base_ = '_base_/prototransfer_lidar.py'

data_root = 'data/semantickitti'
model = dict(loss_seg=dict(lovasz_weight=0.1, balance=1 / 3))
train_cfg = dict(labelled_epochs=64)
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type='LoadScene', image_size=(1226, 370), views=1, training=True, centre=False),
            dict(type='RandomPointDropout', max_share=0.2),
            dict(type='RandomMotion', tilt=0, scale=(0.95, 1.05), shift=(0.1, 0.1, 0.1)),
            dict(type='RandomCropViews', size=(480, 320), bottom=True),
            dict(type='RandomMirrorViews'),
            dict(type='RandomColourJitter', hue=0),
        ]
    )
)
