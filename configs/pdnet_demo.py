# A narrow PD-Net that learns the synthetic rooms of `pdnet demo` in two minutes on a CPU.
_base_ = '_base_/pdnet.py'

data_root = 'work_dirs/pdnet_demo/synthetic_rooms'

model = dict(
    precision='float32',  # layers this narrow gain nothing from bfloat16
    data_preprocessor=dict(voxel_size=0.08, features=('colour', 'height'), label_stride=2),
    backbone_3d=dict(
        stem_channels=16, stem_kernel=3, channels=(16, 16, 32, 32, 32, 16, 16, 16), blocks=(1,) * 8
    ),
    backbone_2d=dict(
        encoder=dict(depth=18, stem_channels=8, base_channels=8),
        pretrained=None,
        encoder_channels=(8, 16, 32, 64),
        channels=(32, 16, 16),
        blocks=(1, 1, 1),
    ),
    head_2d=dict(channels=16, kernel_size=1),
)

_load = dict(type='LoadScene', image_size=(160, 120))
train_dataloader = dict(
    batch_size=2,
    num_workers=0,
    dataset=dict(
        labelled_ratio=0.5,
        pipeline=[
            dict(_load, views=3, training=True),
            dict(type='RandomMotion'),
            dict(type='RandomMirrorViews'),
        ],
    ),
)
test_dataloader = dict(num_workers=0, dataset=dict(pipeline=[_load]))
val_dataloader = val_evaluator = val_cfg = None

train_cfg = dict(max_iters=360)
default_hooks = dict(teacher=dict(momentum=0.9), logger=dict(interval=30))
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type='AdamW', lr=0.01),
    paramwise_cfg=dict(_delete_=True, custom_keys={}),
)
param_scheduler = dict(warmup=0.05)
