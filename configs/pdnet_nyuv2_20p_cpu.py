# The same method, sized for two CPU cores: narrow decoders, small batches and a short schedule.
_base_ = 'pdnet_nyuv2_20p.py'

model = dict(
    data_preprocessor=dict(label_stride=2),
    backbone_3d=dict(stem_kernel=3, channels=(32, 32, 64, 128, 64, 64, 32, 32), blocks=(1,) * 8),
    backbone_2d=dict(channels=(128, 64, 48), blocks=(1, 1, 1)),
    head_2d=dict(channels=64, kernel_size=1),
)
train_dataloader = dict(batch_size=4)
train_cfg = dict(max_iters=2400, val_interval=2400)
default_hooks = dict(teacher=dict(momentum=0.99, tested='teacher'), checkpoint=dict(interval=200))
optim_wrapper = dict(optimizer=dict(lr=0.04))
param_scheduler = dict(warmup=0.02)
