"""An image branch on a timm encoder, such as DINOv2."""

import logging
from collections.abc import Generator, Sequence
from typing import Any

import torch
from mmdet3d.registry import MODELS
from mmengine.logging import print_log
from torch import Tensor, nn

from pdnet.compat.timm import choose_attention
from pdnet.errors import InputError
from pdnet.models.backbones.split_vit import SplitViT
from pdnet.models.layers import ConvNormAct, resize
from pdnet.models.preprocessor import IMAGENET_MEAN, IMAGENET_STD
from pdnet.models.pretrained import load_weights, read_weights


@MODELS.register_module()
class TimmEncoder(nn.Module):
    """Turns images into one map: some of a timm model's layers, stacked at the finest one's size.

    Args:
        name: A timm model that has `forward_intermediates`, and runs at `size`.
        pretrained: A Hugging Face repository or a local file. None starts at random.
        size: (width, height) that images are resized to.
        layers: The blocks or stages to stack; negative ones count from the end.
        frozen: Do not train it, so that its work can be cached; see `FeatureCacheHook`.
        drop_path: The rate of stochastic depth in training, unless it is frozen.
        tuned_blocks: How many last blocks of a frozen `VisionTransformer` learn all the same.
            Frozen encoders of other kinds stay frozen whole.
    """

    scale: Tensor  # with `shift`, from ImageNet's normalisation to the encoder's own
    shift: Tensor

    def __init__(
        self,
        name: str,
        pretrained: str | None,
        size: tuple[int, int] = (448, 336),
        layers: Sequence[int] = (-1,),
        frozen: bool = False,
        drop_path: float = 0.0,
        tuned_blocks: int = 0,
    ) -> None:
        super().__init__()
        self.name, self.pretrained, self.frozen = name, pretrained, frozen
        self.size = (size[1], size[0])
        try:
            self.net = self._create(drop_path).requires_grad_(not frozen)
            self.layers = list(self.net.prune_intermediate_layers(list(layers), prune_head=True))
            self.out_channels = self._measure_channels()
        except (AssertionError, AttributeError, LookupError, RuntimeError, TypeError) as error:
            raise InputError(
                f"timm's {name} cannot give the layers {tuple(layers)} of a {size[0]}x{size[1]} "
                f'image ({error!r}). It needs forward_intermediates, and some models run only at '
                'their own size: change name, layers or size under model.backbone_2d.encoder'
            ) from error
        self.parts = self._thaw(tuned_blocks) if frozen and tuned_blocks else None
        own = self.net.pretrained_cfg
        scale = torch.tensor(IMAGENET_STD) / torch.tensor(own['std'])
        shift = (torch.tensor(IMAGENET_MEAN) - torch.tensor(own['mean'])) / torch.tensor(own['std'])
        self.register_buffer('scale', scale[:, None, None], persistent=False)
        self.register_buffer('shift', shift[:, None, None], persistent=False)

    def _create(self, drop_path: float = 0, **options: Any) -> Any:
        import timm  # here, because it takes a second

        if not timm.is_model(self.name) or ':' in self.name:  # a prefix would fetch a config
            raise InputError(f'timm has no model {self.name!r}')
        settings = timm.get_pretrained_cfg(self.name)
        if settings is not None and settings.fixed_input_size:
            options['img_size'] = self.size
        try:
            return timm.create_model(self.name, drop_path_rate=drop_path, **options)
        except TypeError:  # many families have no stochastic depth
            if drop_path:
                raise
            return timm.create_model(self.name, **options)

    @torch.no_grad()
    def _measure_channels(self) -> int:
        """Try the model, since `feature_info` can be wrong. A plain ViT is spared that time."""
        from timm.models import VisionTransformer

        if isinstance(self.net, VisionTransformer):
            return self.net.embed_dim * len(self.layers)
        self.net.eval()
        maps = self._maps(torch.zeros(1, 3, *self.size))
        self.net.train()
        return sum(x.shape[1] for x in maps)

    def _maps(self, images: Tensor) -> list[Tensor]:
        norm = 'Hiera' not in type(self.net).__name__  # which has no norm for its stages
        return self.net.forward_intermediates(
            images, indices=self.layers, norm=norm, intermediates_only=True
        )

    def _thaw(self, count: int) -> SplitViT | None:
        from timm.models import VisionTransformer

        if not isinstance(self.net, VisionTransformer):
            message = f'{self.name} is no plain ViT, so tuned_blocks is ignored and all is frozen.'
            print_log(message, logger='current', level=logging.WARNING)
            return None
        depth = len(self.net.blocks)
        if not isinstance(count, int) or not 0 <= count <= depth:
            raise InputError(f'tuned_blocks is from 0 to {depth} for these layers, not {count}')
        self.net.blocks[depth - count :].requires_grad_(True)
        return SplitViT(self.net, self.layers, depth - count)

    def init_weights(self) -> None:
        """Load the pretrained weights, through timm so that it resamples position embeddings."""
        if self.pretrained is not None:
            key = 'model.backbone_2d.encoder.pretrained'
            overlay = dict(state_dict=read_weights(self.pretrained, key))
            try:  # with its classifier, or timm would overlook missing weights
                source = self._create(pretrained=True, pretrained_cfg_overlay=overlay)
            except RuntimeError as error:
                raise InputError(f'the weights {self.pretrained} do not fit {self.name}') from error
            load_weights(self.net, source.state_dict(), self.pretrained)

    def train(self, mode: bool = True) -> 'TimmEncoder':
        return super().train(mode and not self.frozen)

    def forward(self, images: Tensor, encoded: Tensor | None = None) -> Tensor:
        """(V, 3, H, W) images to a channels-last (V, C, h, w) map.

        `encoded` is what `encode` gives for them, where a cache has that.
        """
        choose_attention(self.net, images.device)
        x = self.encode(images) if encoded is None else encoded
        return (x if self.parts is None else self.parts.second(x, self.size)).permute(0, 3, 1, 2)

    def encode(self, images: Tensor) -> Tensor:
        """The work that a cache can keep: (V, h, w, C) features, or the tuned blocks' input."""
        choose_attention(self.net, images.device)
        images = resize(torch.addcmul(self.shift, images, self.scale), self.size)
        if self.parts is not None:
            return self.parts.first(images)
        maps = self._maps(images)
        rows = [resize(x, maps[0].shape[2:]).permute(0, 2, 3, 1) for x in maps]
        return torch.cat(rows, dim=3)


@MODELS.register_module()
class DetailDecoder(nn.Module):
    """Decodes an encoder's coarse map, with the edges of a shallow network on the image.

    Its fusion sites are at strides 8 and 4.

    Args:
        encoder: Config of a `TimmEncoder`.
        channels: Widths at stride 8, at stride 4 and, if there is a third, at stride 2.
        detail_channels: Width of the shallow network.
        dropout: The share of the encoder's channels that training hides, anew for each view.
    """

    def __init__(
        self,
        encoder: dict,
        channels: Sequence[int] = (256, 128),
        detail_channels: int = 32,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.encoder = MODELS.build(encoder)
        self.dropout = nn.Dropout2d(dropout)
        self.project = ConvNormAct(self.encoder.out_channels, channels[0], 1)
        self.details = nn.ModuleList(
            ConvNormAct(width, detail_channels, 3, stride=2) for width in (3, detail_channels)
        )
        self.reduce = nn.ModuleList(map(ConvNormAct, channels, channels[1:], (3, 1)))
        self.merge = nn.ModuleList(ConvNormAct(c + detail_channels, c, 3) for c in channels[1:])
        self.sites = [(8, channels[0]), (4, channels[1])]
        self.out_channels = channels[-1]

    def init_weights(self) -> None:
        """Called by the runner before a new training run, and at no other time."""
        self.encoder.init_weights()

    def embed(self, images: Tensor) -> Tensor:
        """Nearly all of the work, and none that depends on the points."""
        return self.project(self.dropout(self.encoder(images)))

    def run(self, images: Tensor) -> Generator[Tensor, Tensor, Tensor]:
        half = self.details[0](images)
        quarter = self.details[1](half)
        x = self.embed(images)
        x = yield resize(x, tuple(-(-side // 8) for side in images.shape[2:]))
        x = yield self._grow(0, x, quarter)
        return self._grow(1, x, half) if len(self.merge) > 1 else x

    def _grow(self, stage: int, x: Tensor, detail: Tensor) -> Tensor:
        x = resize(self.reduce[stage](x), detail.shape[2:])
        return self.merge[stage](torch.cat([x, detail], dim=1))
