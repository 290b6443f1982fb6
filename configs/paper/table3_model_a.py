# Table III, Model A: Model B without the moving average, so the student labels its own scenes.
_base_ = 'table3_model_b.py'

default_hooks = dict(teacher=dict(momentum=0.0))
