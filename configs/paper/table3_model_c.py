# Table III, Model C: PD-Net without the fusion modules.
_base_ = '../pdnet_scannet_20p.py'

model = dict(neck=None)
