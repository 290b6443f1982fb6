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
        Metrics: {mIoU: 71.2, mAcc: 84.2}
      - Task: 3D Semantic Segmentation
        Dataset: NYUv2, 13 classes, 320x240
        Metrics: {mIoU: 70.4, mAcc: 83.5}
  - Name: pdnet_plus_nyuv2_20p_rendered_cpu
    In Collection: PD-Net+
    Config: configs/pdnet_plus_nyuv2_20p_rendered_cpu.py
    Metadata:
      Training Resources: one CPU core
    Results:
      - Task: 3D Semantic Segmentation
        Dataset: NYUv2, 13 classes, 320x240, without images
        Metrics: {mIoU: 55.0, mAcc: 68.3}
  - Name: pdnet_plus_nyuv2_5p_cpu
    In Collection: PD-Net+
    Config: configs/pdnet_plus_nyuv2_5p_cpu.py
    Metadata:
      Training Resources: one CPU core
    Results:
      - Task: Semantic Segmentation
        Dataset: NYUv2, 13 classes, 320x240
        Metrics: {mIoU: 62.1, mAcc: 74.3}
      - Task: 3D Semantic Segmentation
        Dataset: NYUv2, 13 classes, 320x240
        Metrics: {mIoU: 61.4, mAcc: 73.7}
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
