# Table I, Pseudo-Labels. The paper reports the same figures for it as for Table III's Model A.
_base_ = 'table3_model_a.py'
