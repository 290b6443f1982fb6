# Another mmsegmentation encoder as the image branch: any with maps at strides 4, 8, 16 and 32.
_base_ = '../_base_/pdnet.py'

model = dict(
    backbone_2d=dict(
        encoder=dict(_delete_=True, type='mmseg.ResNeXt', depth=50, groups=32, base_width=4),
        pretrained='timm/resnext50_32x4d.tv_in1k',
        encoder_channels=(256, 512, 1024, 2048),
    )
)
train_dataloader = dict(dataset=dict(labelled_ratio=0.2))
