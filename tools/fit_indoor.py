"""Rebuild the shipped model `indoor` from NYUv2's training frames.

It is fitted to every frame with its photo, and to some as bare clouds, with and without colour.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch

from pdnet.apis.fitting import checkpoint_of
from pdnet.compat.torch import keep_freed_memory
from pdnet.formats.checkpoint import SHIPPED, write_checkpoint
from pdnet.labelling.cache import described
from pdnet.labelling.examples import Examples, sample_labels
from pdnet.labelling.learner import Learner
from pdnet.labelling.scans import Scans
from pdnet.models.devices import choose_device
from pdnet.progress import progress
from pdnet.scenes import Scene, SceneFolder
from pdnet.scenes.frames import FrameSource

VOXEL_SIZE = 0.03
ANCHORS = 5000
EXAMPLES = 120  # of a frame with its photo
BARE_EVERY, COLOURLESS_EVERY = 7, 33  # frames
BARE_WORTH = 3  # against a frame with its photo


def examples_of(scene: Scene, place: int, device: torch.device) -> Examples:
    cloud = scene.read_cloud()
    bare = Scene(scene.path, sources=replace(scene.sources, frames=FrameSource()))
    # With their photos, frames keep the voxels that suit them, which shows the fit many scales.
    forms = [(described(scene, cloud, device), 1)]
    for shown, every in ((cloud, BARE_EVERY), (cloud.without(['colour']), COLOURLESS_EVERY)):
        if place % every == 0:
            forms.append((described(bare, shown, device, VOXEL_SIZE), BARE_WORTH))
    parts = [(sample_labels(form, cloud, worth * EXAMPLES), worth) for form, worth in forms]
    return Examples.join([replace(part, points=worth * part.points) for part, worth in parts])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('root', metavar='ROOT', help='as `pdnet prepare nyuv2` wrote it')
    parser.add_argument('--out', type=Path, default=SHIPPED / 'indoor.pth')
    parser.add_argument('--without-val', action='store_true', help='to try settings on val')
    args = parser.parse_args()
    keep_freed_memory()
    folder = SceneFolder(args.root)
    left_out = folder.split('val') if args.without_val else ()
    places = {id: place for place, id in enumerate(folder.training_ids()) if id not in left_out}
    scans = Scans({id: folder.scene(id) for id in places}, choose_device(None), VOXEL_SIZE)
    learner = Learner(scans, len(folder.classes), list(places), ANCHORS)
    for id in progress(list(places), 'frame'):
        learner.labels[id] = examples_of(scans.scenes[id], places[id], scans.device)
    checkpoint = checkpoint_of(learner, folder.class_list, list(places), placed=False)
    checkpoint['meta']['fields'] = {}  # it takes clouds with colour and without
    write_checkpoint(checkpoint, args.out)


if __name__ == '__main__':
    main()
