# PD-Net on SemanticKITTI with a fifth of the scans labelled.
_base_ = 'pdnet_semantickitti_10p.py'

train_dataloader = dict(dataset=dict(labelled_ratio=0.2))
