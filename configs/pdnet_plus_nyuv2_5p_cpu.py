# PD-Net+ on NYUv2 on a CPU: 40 labelled and 755 unlabelled frames.
_base_ = 'pdnet_plus_nyuv2_20p_cpu.py'

train_dataloader = dict(dataset=dict(labelled_ratio=0.05))
train_cfg = dict(max_iters=800)
