"""The consistency loss, Eq. 4."""

from mmdet3d.registry import MODELS
from torch import Tensor, nn

from pdnet.geometry.pairs import Pairs, gather_rows
from pdnet.models.inputs import PerModality


@MODELS.register_module()
class ConsistencyLoss(nn.Module):
    """The mean squared distance between paired voxels' and pixels' class probabilities."""

    def __init__(self, loss_weight: float = 5.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def forward(self, log_probs: PerModality, pairs: Pairs) -> Tensor:
        voxels = gather_rows(log_probs.voxels, pairs.voxel).exp()
        pixels = gather_rows(log_probs.pixels, pairs.pixel).exp()
        distances = (voxels - pixels).square().sum(1)
        return self.loss_weight * (distances * pairs.weight).sum() / pairs.weight.sum().clamp(min=1)
