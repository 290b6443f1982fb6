# Section 2.2 of the supplement: MinkUNet in place of SPVCNN.
_base_ = 'prototransfer_nuscenes.py'

model = dict(
    data_preprocessor=dict(features=('xy', 'height', 'intensity')),
    backbone_3d=dict(_delete_=True, type='PDMinkUNet', fusion_sites=(), backend='auto'),
)
