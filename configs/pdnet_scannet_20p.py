# PD-Net on ScanNet v2: 240 of the 1,201 training scans labelled, with the paper's settings.
#
# The labelled scans are a seeded draw. For the published ones of Guided Point Contrastive Learning:
#   --cfg-options train_dataloader.dataset.labelled_list=data/scannet/splits/gpc_labelled_20p.txt
#
# Training draws three random views a scan. Scoring uses every frame that `pdnet prepare` kept, and
# the 2D score covers those of them that have truth; metrics.json lists them.
_base_ = '_base_/pdnet.py'

data_root = 'data/scannet'
train_dataloader = dict(dataset=dict(labelled_ratio=0.2))
train_cfg = dict(val_interval=3750)  # 50 epochs
