custom_imports = dict(imports=['pdnet.plugin'])
default_scope = 'mmdet3d'
runner_type = 'mmdet3d.PDNetRunner'  # upstream's tools look it up in mmengine's registry
randomness = dict(seed=0)
env_cfg = dict(cudnn_benchmark=True, dist_cfg=dict(backend='nccl'))

default_hooks = dict(
    runtime_info=dict(type='DeferredInfoHook'),
    logger=dict(type='StepLoggerHook', interval=50, log_metric_by_epoch=False),
    checkpoint=dict(type='SafeCheckpointHook', interval=500, max_keep_ckpts=2),
    scenes=dict(type='SceneCheckHook'),
    links=dict(type='LinkCheckHook'),
    per_class=dict(type='PerClassLogHook'),
    sampler_seed=None,
)
log_processor = dict(by_epoch=False, window_size=50, mean_pattern=r'.*(loss|time|kept).*')
visualizer = dict(type='mmengine.Visualizer', vis_backends=[dict(type='LocalVisBackend')])
