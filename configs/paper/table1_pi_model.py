# Table I, Pi-Model: Mean Teacher with the student itself as the teacher.
_base_ = 'table1_mean_teacher.py'

default_hooks = dict(teacher=dict(momentum=0.0))
