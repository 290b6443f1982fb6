import os

import pytest
import torch
from torch.utils.data import DataLoader

from pdnet.datasets.batch import collate_scenes
from pdnet.datasets.dataset import SceneDataset
from pdnet.datasets.loading import LoadScene


@pytest.mark.skipif(not os.path.isdir('/proc/self/fd'), reason='counts open files as Linux does')
def test_a_worker_hands_over_a_scene_in_as_many_files_whatever_its_frames(rooms):
    held = []
    for views in (1, 3):
        dataset = SceneDataset(rooms, [LoadScene((64, 48), views)], 'val')
        [data] = DataLoader(dataset, sampler=[0], num_workers=1, collate_fn=collate_scenes)
        expected, sample = dataset[0]['inputs'], data['data_samples'][0]
        assert data['inputs'].images.equal(expected.images)
        assert len(sample.gt_frames) == views
        for frame in dataset.scenes[0].frames if views == 3 else ():
            assert sample.gt_frames[frame.name].equal(torch.tensor(frame.read_label()))
        held.append(shared_files())
    assert held[0] == held[1] > 0


def shared_files():
    with os.scandir('/proc/self/fd') as entries:
        return sum('/dev/shm/torch_' in os.readlink(entry) for entry in entries)
