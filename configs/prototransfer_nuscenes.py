# ProtoTransfer on nuScenes-lidarseg. Each step sees one of a key frame's six cameras.
_base_ = '_base_/prototransfer_lidar.py'

data_root = 'data/nuscenes'
model = dict(backbone_3d=dict(channels=256, strides=(1, 2, 4, 8, 16, 16)))
train_cfg = dict(labelled_epochs=80)
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type='LoadScene', image_size=(640, 360), views=1, training=True, centre=False),
            dict(type='RandomPointDropout', max_share=0.2),
            dict(type='RandomMotion', tilt=0, scale=(0.95, 1.05), shift=(0.1, 0.1, 0.1)),
            dict(type='RandomCropViews', size=(480, 320), bottom=True),
            dict(type='RandomMirrorViews'),
            dict(type='RandomColourJitter', hue=0),
        ]
    )
)
