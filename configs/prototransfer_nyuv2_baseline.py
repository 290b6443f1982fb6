# The same point network and steps as prototransfer_nyuv2.py, trained without images.
_base_ = 'prototransfer_nyuv2.py'

model = dict(backbone_2d=None, bank=None)
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type='LoadScene', image_size=(32, 32), views=0, training=True),
            dict(type='RandomPointDropout', max_share=0.75),
            dict(type='RandomMotion'),
        ]
    )
)
default_hooks = dict(links=None)
