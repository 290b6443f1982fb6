# PD-Net+ on NYUv2's 159 labelled frames, on a CPU, for clouds that have lost their photos.
# It is shown rendered views more often than photos, and knows the points' shape.
_base_ = 'pdnet_plus_nyuv2_20p_cpu.py'

model = dict(data_preprocessor=dict(features=('colour', 'shape')))
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(
                type='LoadScan', image_size=(320, 240), views=1, without_photos=0.5, training=True
            ),
            dict(type='RandomMotion'),
            dict(type='RandomColourJitter', images=False),
            dict(type='RandomMix', unfused=0.1),
            dict(type='RandomMirrorViews'),
        ]
    )
)
train_cfg = dict(max_iters=1000, mixed_epochs=0)
default_hooks = dict(checkpoint=dict(interval=250))
