# Table I, Mean Teacher: each branch follows the averaged teacher's view of another augmentation.
# The paper gives no weight for this loss, so it has that of Eq. 4, whose form is the same.
_base_ = 'table3_model_b.py'

model = dict(loss_pseudo=dict(type='SoftTargetLoss'), pseudo_weight=5.0)
default_hooks = dict(
    pseudo_labels=dict(
        _delete_=True,
        type='SoftTargetHook',
        pipeline=[dict(type='RandomMotion'), dict(type='RandomColourJitter')],
    )
)
