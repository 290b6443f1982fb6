# Measured results only; docs/results.md has the method.
Collections:
  - Name: PD-Net
    README: docs/results.md
  - Name: PD-Net+
    README: docs/results.md

Models:
  - Name: pdnet_plus_nyuv2_20p_cpu
    In Collection: PD-Net+
    Config: configs/pdnet_plus_nyuv2_20p_cpu.py
    Metadata:
      Training Resources: one CPU core
    Results:
      - Task: Semantic Segmentation
        Dataset: NYUv2, 13 classes, 320x240
        Metrics: {mIoU: 69.3, mAcc: 82.5}
      - Task: 3D Semantic Segmentation
        Dataset: NYUv2, 13 classes, 320x240
        Metrics: {mIoU: 68.5, mAcc: 81.7}
  - Name: pdnet_plus_nyuv2_5p_cpu
    In Collection: PD-Net+
    Config: configs/pdnet_plus_nyuv2_5p_cpu.py
    Metadata:
      Training Resources: one CPU core
    Results:
      - Task: Semantic Segmentation
        Dataset: NYUv2, 13 classes, 320x240
        Metrics: {mIoU: 60.7, mAcc: 72.7}
      - Task: 3D Semantic Segmentation
        Dataset: NYUv2, 13 classes, 320x240
        Metrics: {mIoU: 60.2, mAcc: 72.3}
  - Name: pdnet_nyuv2_20p_cpu
    In Collection: PD-Net
    Config: configs/pdnet_nyuv2_20p_cpu.py
    Metadata:
      Training Resources: one CPU core
    Results:
      - Task: Semantic Segmentation
        Dataset: NYUv2, 13 classes, 320x240
        Metrics: {mIoU: 37.5, mAcc: 50.5}
      - Task: 3D Semantic Segmentation
        Dataset: NYUv2, 13 classes, 320x240
        Metrics: {mIoU: 37.1, mAcc: 50.1}
