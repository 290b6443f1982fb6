# PD-Net on ScanNet v2 with 10% of the scans labelled, on 2 cm voxels.
_base_ = 'pdnet_scannet_10p.py'

model = dict(data_preprocessor=dict(voxel_size=0.02))
