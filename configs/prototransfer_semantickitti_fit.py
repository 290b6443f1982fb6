# A check, not a recipe: fit the few scans of a folder, unaugmented, and score those same scans.
_base_ = 'prototransfer_semantickitti.py'

train_dataloader = dict(
    batch_size=1,
    dataset=dict(
        pipeline=[
            dict(type='LoadScene', image_size=(1226, 370), views=1, training=True, centre=False),
            dict(type='RandomCropViews', size=(480, 320), bottom=True),
        ]
    ),
)
test_dataloader = dict(dataset=dict(split='train'))
train_cfg = dict(max_iters=60)
model = dict(bank=dict(momentum=0.5))
optim_wrapper = dict(optimizer=dict(_delete_=True, type='AdamW', lr=3e-3))
param_scheduler = dict(_delete_=True, type='WarmupPolyLR', power=1.0, warmup=0.05, by_epoch=False)
default_hooks = dict(logger=dict(interval=10))
