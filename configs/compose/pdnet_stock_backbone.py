# mmdetection3d's own MinkUNetBackbone as the 3D branch. It has no fusion sites, so the branches
# meet in PLO and the consistency loss only. Needs spconv.
_base_ = '../_base_/pdnet.py'

model = dict(
    backbone_3d=dict(
        _delete_=True,
        type='StockVoxelBranch',
        backbone=dict(
            type='MinkUNetBackbone',
            encoder_channels=[32, 64, 128, 256],
            decoder_channels=[256, 128, 96, 96],
            sparseconv_backend='spconv',
        ),
        out_channels=96,
    ),
    neck=None,
)
train_dataloader = dict(dataset=dict(labelled_ratio=0.2))
