# PD-Net+ on ScanNet v2 with 120 labelled scans, which are among the 240 of the 20% setting.
_base_ = 'pdnet_plus_scannet_20p.py'

train_dataloader = dict(dataset=dict(labelled_ratio=0.1))
