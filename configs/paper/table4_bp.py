# Table IV, BP: BPNet's bidirectional projection in the place of DMF.
_base_ = '../pdnet_scannet_20p.py'

model = dict(neck=dict(_delete_=True, type='BidirectionalProjection'))
