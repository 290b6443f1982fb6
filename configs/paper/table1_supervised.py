# Table I, MinkowskiNet18A and ResNet34. The branches are independent, so one run gives both rows.
_base_ = 'table3_baseline.py'
