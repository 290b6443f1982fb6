# Another mmsegmentation encoder as the image branch: any with maps at strides 4, 8, 16 and 32.
_base_ = '../_base_/pdnet.py'

model = dict(
    backbone_2d=dict(
        encoder=dict(_delete_=True, type='mmseg.ResNet', depth=50),
        pretrained='timm/resnet50.a1_in1k',
        encoder_channels=(256, 512, 1024, 2048),
    )
)
train_dataloader = dict(dataset=dict(labelled_ratio=0.2))
