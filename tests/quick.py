"""What the tests of the quick model share: an encoder that needs no download, and small roots."""

import numpy as np
import torch
import torch.nn.functional as F

from pdnet.scenes import write_classes, write_scene
from tests.clouds import box, sheet

CLASSES = ('ground', 'house', 'lawn')


def colour_encoder(image, device):
    """In DINOv2's place: waves of each patch's mean colour."""
    colours = F.avg_pool2d(torch.from_numpy(image).permute(2, 0, 1) / 255, 14).permute(1, 2, 0)
    waves = torch.from_numpy(np.random.RandomState(0).normal(0, 4, (4, 48))).float()
    return torch.cos(colours @ waves[:3] + waves[3]).to(device)


def site(corner=6.0, spacing=0.25):
    """A red house on grey ground, with a green lawn along one side."""
    ground = sheet((0, 0, 0), (24, 24, 0), spacing)
    ground = ground[(abs(ground[:, :2] - corner - 4) > 4).any(1)]
    house = box((corner, corner, 0), (corner + 8, corner + 8, 5), spacing, False)
    labels = np.concatenate([2 * (ground[:, 0] > 19), np.ones(len(house))]).astype(np.uint8)
    colour = np.uint8([(120, 120, 120), (200, 60, 50), (60, 170, 60)])[labels]
    return dict(xyz=np.concatenate([ground, house]), colour=colour, labels=labels)


def write_sites(root, classes=CLASSES, **scenes):
    """Scenes without their labels, by default 'a' and 'b'. Returns them with their labels."""
    scenes = scenes or dict(a=site(), b=site(9.0))
    write_classes(root, classes)
    for name, scene in scenes.items():
        write_scene(root, name, xyz=scene['xyz'], colour=scene.get('colour'))
    return scenes


def some_clicks(scene, each=3, seed=0):
    """Random points of each class, and their classes' names."""
    rng, labels = np.random.default_rng(seed), scene['labels']
    points = np.concatenate([rng.choice(np.flatnonzero(labels == k), each) for k in range(3)])
    return points, [CLASSES[label] for label in labels[points]]
