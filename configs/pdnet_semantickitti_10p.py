# PD-Net on SemanticKITTI with a tenth of the scans labelled. Neither paper has this crossing, and
# its settings are untuned.
_base_ = '_base_/pdnet.py'

data_root = 'data/semantickitti'
model = dict(
    data_preprocessor=dict(
        voxel_size=0.1,
        features=('xy', 'height', 'intensity'),
        depth_tolerance=None,  # a single sweep is too sparse for an occlusion test
        label_stride=2,
    ),
    loss_seg=dict(balance=1 / 3),
)

_load = dict(type='LoadScene', image_size=(1226, 370), centre=False)
train_dataloader = dict(
    dataset=dict(
        labelled_ratio=0.1,
        pipeline=[
            dict(_load, views=1, training=True),
            dict(type='RandomPointDropout', max_share=0.2),
            dict(type='RandomMotion', tilt=0, scale=(0.95, 1.05), shift=(0.1, 0.1, 0.1)),
            dict(type='RandomCropViews', size=(480, 320), bottom=True),
            dict(type='RandomMirrorViews'),
            dict(type='RandomColourJitter'),
        ],
    )
)
val_dataloader = dict(dataset=dict(pipeline=[_load]))
test_dataloader = dict(dataset=dict(pipeline=[_load]))
val_evaluator = dict(distances=(10, 20, 30, 40, 50))
test_evaluator = dict(distances=(10, 20, 30, 40, 50))

# An epoch is 1,196 steps, so this is about three times ScanNet's schedule.
train_cfg = dict(labelled_epochs=20, mixed_epochs=10, val_interval=6000)
