# Table III, Model B: Model C without PLO and the consistency loss. The threshold is part of PLO,
# so all of the teacher's coarse labels are kept.
_base_ = 'table3_model_c.py'

model = dict(loss_consistency=None)
default_hooks = dict(pseudo_labels=dict(cross_modal=False, threshold=0.0))
