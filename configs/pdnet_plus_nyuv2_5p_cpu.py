# PD-Net+ on NYUv2 on a CPU: 40 labelled and 755 unlabelled frames.
_base_ = 'pdnet_plus_nyuv2_20p_cpu.py'

train_dataloader = dict(dataset=dict(labelled_ratio=0.05))
# So few labelled frames are learnt sooner, so the unlabelled ones join after a third of the run.
train_cfg = dict(max_iters=1200, labelled_epochs=1, mixed_epochs=2)
default_hooks = dict(checkpoint=dict(interval=400, max_keep_ckpts=3))
