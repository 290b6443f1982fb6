# Any scene folder. The runner gives data_root to all three datasets.
data_root = 'data/scenes'

_loader = dict(num_workers='auto', collate_fn=dict(type='collate_scenes'))
train_dataloader = dict(
    _loader,
    batch_size=16,  # over all devices
    sampler=dict(type='StepSampler'),
    dataset=dict(
        type='SemiSupervisedSceneDataset',
        pipeline=[
            dict(type='LoadScene', image_size=(320, 240), views=3, training=True),
            dict(type='RandomMotion'),
            dict(type='RandomMirrorViews'),
            dict(type='RandomColourJitter'),
        ],
    ),
)

_scoring = dict(_loader, batch_size=1, sampler=dict(type='DefaultSampler', shuffle=False))
_scenes = dict(type='SceneDataset', pipeline=[dict(type='LoadScene', image_size=(320, 240))])
val_dataloader = dict(_scoring, dataset=dict(_scenes, split='val'))
test_dataloader = dict(_scoring, dataset=_scenes)
val_evaluator = dict(type='DualModalMetric')
test_evaluator = dict(type='DualModalMetric')
val_cfg = dict()
test_cfg = dict()
