# Scores a model that `pdnet fit` wrote: pdnet test pdnet_quick MODEL.pth --data ROOT
# The model's sizes come from its checkpoint.
_base_ = '_base_/runtime.py'

data_root = 'data/scenes'
model = dict(type='QuickModel')

default_hooks = dict(checkpoint=None, scenes=None, links=None)
test_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(type='SceneDataset', pipeline=[dict(type='LoadCloud')]),
)
test_evaluator = dict(type='DualModalMetric')
test_cfg = dict()
