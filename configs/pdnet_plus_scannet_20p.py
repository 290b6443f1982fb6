# PD-Net+ on ScanNet v2 with 240 labelled scans, the same ones as in pdnet_scannet_20p.
_base_ = '_base_/pdnet_plus_tuned.py'

data_root = 'data/scannet'
train_dataloader = dict(batch_size=8, dataset=dict(labelled_ratio=0.2))
train_cfg = dict(val_interval=4000)
