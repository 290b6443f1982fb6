# The same point network and schedule as prototransfer_nuscenes.py, trained without images.
_base_ = 'prototransfer_nuscenes.py'

model = dict(backbone_2d=None, bank=None)
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type='LoadScene', image_size=(32, 32), views=0, training=True, centre=False),
            dict(type='RandomPointDropout', max_share=0.2),
            dict(type='RandomMotion', tilt=0, scale=(0.95, 1.05), shift=(0.1, 0.1, 0.1)),
        ]
    )
)
default_hooks = dict(links=None)
