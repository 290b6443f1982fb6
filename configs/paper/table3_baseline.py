# Table III, Baseline: two independent branches, on the labelled scenes alone for as many steps.
_base_ = 'table3_model_a.py'

train_cfg = dict(labelled_epochs=150, mixed_epochs=0)
