"""Small synthetic downloads in the formats of SemanticKITTI and nuScenes."""

import json

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from pdnet.benchmark.lidar import synthetic_sweep

SIZE = (96, 48)
MATRIX = np.array([[60.0, 0, 47.3], [0, 60, 20.6], [0, 0, 1]])
LOOKING_FORWARD = np.array([[0.0, -1, 0, 0], [0, 0, -1, -0.1], [1, 0, 0, -0.3], [0, 0, 0, 1]])
FAR_POINTS = [[80, -70, 9], [0, 90_000, 0]]  # outside 2DPASS's bounds, and outside any grid


def scan(seed):
    """(N, 4) points, and for each 0 if it is road, 1 if wall and 2 if it has no class."""
    points = synthetic_sweep(12, 100, seed)
    points[: len(FAR_POINTS), :3] = FAR_POINTS
    kind = (points[:, 2] > -1.5).astype(int)
    kind[10:20] = 2
    return points, kind


def write(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix in ('.png', '.jpg'):
        Image.fromarray(array).save(path)
    else:
        array.tofile(path)


def picture(seed):
    return np.random.default_rng(seed).integers(256, size=(*SIZE[::-1], 3), dtype=np.uint8)


def write_kitti(root):
    """Two scans each of a training, the validation and a test sequence."""
    projection = MATRIX @ np.column_stack([np.eye(3), [0.06, 0, 0.004]])
    for name in ('00', '08', '11'):
        folder = root / 'dataset' / 'sequences' / name
        for number in range(2):
            points, kind = scan(int(name) + number)
            write(folder / 'velodyne' / f'{number:06}.bin', points)
            write(folder / 'image_2' / f'{number:06}.png', picture(number))
            if name != '11':
                ids = np.array([60, 50, 52], '<u4')[kind]
                write(folder / 'labels' / f'{number:06}.label', ids | np.uint32(7 << 16))
        matrices = dict(P0=np.eye(3, 4), P2=projection, Tr=LOOKING_FORWARD[:3])
        lines = (f'{key}: {" ".join(map(str, each.ravel()))}\n' for key, each in matrices.items())
        (folder / 'calib.txt').write_text(''.join(lines))
    return root


def rigid(yaw, shift):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler('z', yaw).as_matrix(), shift
    return matrix


class Release:
    """The tables of one nuScenes release, complete enough for the devkit to load."""

    def __init__(self, root, version):
        self.root, self.version = root, version
        empty = 'attribute visibility instance sample_annotation log lidarseg scene sample sensor'
        names = [*empty.split(), 'calibrated_sensor', 'ego_pose', 'sample_data']
        self.tables = {name: [] for name in names}

    def add(self, table, **record):
        record.setdefault('token', f'{self.version}-{table}-{len(self.tables[table])}')
        self.tables[table].append(record)
        return record['token']

    def add_scene(self, name, count):
        tokens = [f'{name}-sample-{number}' for number in range(count)]
        ends = dict(first_sample_token=tokens[0], last_sample_token=tokens[-1])
        self.add('scene', name=name, nbr_samples=count, **ends)
        for token, following in reversed(list(zip(tokens, [*tokens[1:], ''], strict=True))):
            self.add('sample', token=token, next=following)
        return tokens

    def add_shot(self, sample, channel, filename, mount, pose, matrix=(), key=True):
        def placed(transform):
            x, y, z, w = Rotation.from_matrix(transform[:3, :3]).as_quat()
            return dict(rotation=[w, x, y, z], translation=transform[:3, 3].tolist())

        sensor = self.add('sensor', channel=channel, modality='camera' if len(matrix) else 'lidar')
        intrinsic = np.asarray(matrix).tolist()
        return self.add(
            'sample_data',
            sample_token=sample,
            filename=filename,
            is_key_frame=key,
            ego_pose_token=self.add('ego_pose', **placed(pose)),
            calibrated_sensor_token=self.add(
                'calibrated_sensor',
                sensor_token=sensor,
                camera_intrinsic=intrinsic,
                **placed(mount),
            ),
        )

    def save(self):
        from nuscenes.utils.color_map import get_colormap

        classes = enumerate(get_colormap())
        tables = self.tables | dict(
            category=[dict(token=name, name=name, index=index) for index, name in classes],
            map=[dict(token='map', filename='maps/map.png', log_tokens=[])],
        )
        write(self.root / 'maps' / 'map.png', picture(0))
        for folder in (self.version, f'lidarseg/{self.version}'):
            (self.root / folder).mkdir(parents=True, exist_ok=True)
        for name, records in tables.items():
            (self.root / self.version / f'{name}.json').write_text(json.dumps(records))


def write_nuscenes(root):
    """One training scene and both validation scenes of the mini release, and one test scene."""
    releases = {
        'v1.0-mini': {'scene-0061': 2, 'scene-0103': 1, 'scene-0916': 1},
        'v1.0-test': {'scene-0077': 2},
    }
    for version, scenes in releases.items():
        release = Release(root, version)
        samples = [sample for scene in scenes.items() for sample in release.add_scene(*scene)]
        for seed, sample in enumerate(samples):
            _add_key_frame(release, sample, seed)
        release.save()
    return root


def _add_key_frame(release, sample, seed):
    points, kind = scan(seed)
    name = f'samples/LIDAR_TOP/{sample}.pcd.bin'
    columns = [points * (1, 1, 1, 255), np.zeros(len(points))]
    write(release.root / name, np.column_stack(columns).astype('<f4'))
    mount, pose = rigid(-1.5, (0.9, 0, 1.8)), rigid(seed + 0.3, (400, 1200, 0))
    token = release.add_shot(sample, 'LIDAR_TOP', name, mount, pose)
    release.add_shot(sample, 'LIDAR_TOP', 'sweeps/absent.pcd.bin', mount, pose, key=False)
    if release.version != 'v1.0-test':
        name = f'lidarseg/{release.version}/{token}_lidarseg.bin'
        write(release.root / name, np.array([24, 28, 31], np.uint8)[kind])
        release.add('lidarseg', token=token, sample_data_token=token, filename=name)
    for yaw, channel in ((0, 'CAM_FRONT'), (np.pi, 'CAM_BACK')):
        name = f'samples/{channel}/{sample}.jpg'
        write(release.root / name, picture(seed))
        mount = rigid(yaw, (1, 0, 1.5)) @ np.linalg.inv(LOOKING_FORWARD)
        later = pose @ rigid(0.05, (0.5, 0, 0))  # the car moves on between LiDAR and camera
        release.add_shot(sample, channel, name, mount, later, MATRIX)
