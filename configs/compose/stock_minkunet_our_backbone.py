# Our backbone inside mmdetection3d's own MinkUNet segmentor and head. Needs no sparse library.
_base_ = 'stock_minkunet.py'

model = dict(backbone=dict(_delete_=True, type='PDMinkUNet', in_channels=6))
