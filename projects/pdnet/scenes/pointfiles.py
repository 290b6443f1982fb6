"""PLY, LAS and LAZ files, and LiDAR sweeps in .bin files, as point tables.

A point table is a structured array with a row for each point of the file, in the file's order and
coordinates. Its fields are `x`, `y`, `z` and any of `red`, `green`, `blue`, `intensity`, `label`.
"""

import io
import struct
import warnings
from pathlib import Path
from typing import IO

import numpy as np
from plyfile import PlyData, PlyElement, PlyListProperty, PlyParseError

from pdnet.errors import InputError
from pdnet.scenes.cache import cached_table
from pdnet.scenes.limits import MAX_POINTS

POINT_SUFFIXES = ('.ply', '.las', '.laz')
XYZ = ('x', 'y', 'z')
RGB = ('red', 'green', 'blue')

# What tools call each field, best first, in lower case and without CloudCompare's "scalar_".
_SPELLINGS = {
    **{axis: (axis,) for axis in XYZ},
    **{channel: (channel, f'diffuse_{channel}', channel[0]) for channel in RGB},
    'intensity': ('intensity',),
    'label': ('label', 'labels', 'class', 'classification'),
}
_MAX_HEADER_BYTES = 2**20
_LAS_CHUNK = 1_000_000
_LAS_RECORD_BYTES = 54  # the least that a variable-length record takes


def read_point_table(path: Path) -> np.ndarray:
    """Read a point-cloud file. The table may be a read-only map of it."""
    suffix = path.suffix.lower()
    try:
        if suffix == '.ply':
            return _read_ply(path)
        if suffix == '.las':
            return _read_las(path)
        if suffix == '.laz':
            return cached_table(path, [path], lambda: _read_las(path))
        if suffix == '.bin':
            return _read_sweep(path)
    except OSError as error:
        raise InputError(f'{path}: {error.strerror or error}') from error
    raise InputError(f'{path}: a point cloud must be a PLY, LAS or LAZ file, or a .bin sweep')


def count_sweep_points(path: Path) -> int:
    """The points in a KITTI `.bin` or a nuScenes `.pcd.bin`, from its size."""
    columns, _ = _sweep_layout(path)
    count, spare_bytes = divmod(path.stat().st_size, 4 * columns)
    if spare_bytes or not 0 < count <= MAX_POINTS:
        raise InputError(f'{path}: empty, truncated, or not {columns} 32-bit floats a point')
    return count


def point_table(
    xyz: np.ndarray,
    colour: np.ndarray | None = None,
    labels: np.ndarray | None = None,
    intensity: np.ndarray | None = None,
) -> np.ndarray:
    """Make a table of (N, 3) coordinates and colours and (N,) values, keeping their types."""
    columns = dict(zip(XYZ, xyz.T, strict=True))
    if colour is not None:
        columns.update(zip(RGB, colour.T, strict=True))
    if intensity is not None:
        columns['intensity'] = intensity
    if labels is not None:
        columns['label'] = labels
    return _from_columns(columns)


def write_ply(path: Path, table: np.ndarray) -> None:
    """Write a structured array as the vertices of a binary PLY file."""
    PlyData([PlyElement.describe(table, 'vertex')], byte_order='<').write(str(path))


def _from_columns(columns: dict[str, np.ndarray]) -> np.ndarray:
    table = np.empty(len(columns['x']), [(name, column.dtype) for name, column in columns.items()])
    for name, column in columns.items():
        table[name] = column
    return table


def _find_fields(names: tuple[str, ...]) -> dict[str, str]:
    """Map each of our fields to the file's name for it."""
    plain = {name.lower().removeprefix('scalar_'): name for name in reversed(names)}
    return {
        field: plain[spelling]
        for field, spellings in _SPELLINGS.items()
        for spelling in reversed(spellings)
        if spelling in plain
    }


def _check_count(path: Path, claimed: int, room_for: int) -> None:
    if claimed <= 0:
        raise InputError(f'{path}: the cloud has no points')
    if claimed > MAX_POINTS:
        raise InputError(
            f'{path}: the header claims {claimed:,} points; the limit is {MAX_POINTS:,}'
        )
    if claimed > room_for:
        raise InputError(
            f'{path}: truncated: too short for the {claimed:,} points its header claims'
        )


def _drop_blank_classification(table: np.ndarray, source_name: str) -> np.ndarray:
    """LAS always has a classification. All 0 (never classified) or all 1 (unclassified) is none."""
    if source_name.lower().endswith('classification'):
        codes = table['label']
        if codes[0] in (0, 1) and (codes == codes[0]).all():
            return table[[name for name in table.dtype.names or () if name != 'label']]
    return table


def _sweep_layout(path: Path) -> tuple[int, int]:
    """The floats a point, and the largest intensity."""
    return (5, 255) if path.name.lower().endswith('.pcd.bin') else (4, 1)


def _read_sweep(path: Path) -> np.ndarray:
    """Intensities come out from 0 to 1. Their range is all that tells a file of another layout."""
    (columns, peak), count = _sweep_layout(path), count_sweep_points(path)
    values = np.fromfile(path, '<f4').reshape(count, columns)
    intensity = values[:, 3] / np.float32(peak)
    if ((intensity < 0) | (intensity > 1)).any():
        raise InputError(
            f'{path}: not x, y, z and an intensity up to {peak} in rows of {columns} floats; '
            "a .bin is read as KITTI's, and a .pcd.bin as nuScenes'"
        )
    return point_table(values[:, :3], intensity=intensity)


def _read_ply(path: Path) -> np.ndarray:
    with path.open('rb') as stream:
        header = _read_ply_header(stream, path)
        start = stream.tell()
    vertices = header.elements[0]
    row = vertices.dtype(header.byte_order)
    fields = _find_fields(row.names)
    if not set(XYZ) <= fields.keys():
        raise InputError(f'{path}: the vertices need x, y and z, but have {", ".join(row.names)}')
    least_row_bytes = len(row) if header.text else row.itemsize
    _check_count(path, vertices.count, (path.stat().st_size - start) // least_row_bytes)
    if header.text:
        table = cached_table(path, [path], lambda: _parse_ply_text(path, start, vertices, fields))
    else:
        layout = {
            'names': list(fields),
            'formats': [row[name] for name in fields.values()],
            'offsets': [row.fields[name][1] for name in fields.values()],
            'itemsize': row.itemsize,
        }
        table = np.asarray(np.memmap(path, np.dtype(layout), 'r', start, vertices.count))  # type: ignore[call-overload]
    return _drop_blank_classification(table, fields.get('label', ''))


def _read_ply_header(stream: IO[bytes], path: Path) -> PlyData:
    """Parse the header alone: `PlyData.read` would walk a mesh's faces one by one in Python."""
    lines: list[bytes] = []
    while not lines or lines[-1] != b'end_header':
        line = stream.readline(_MAX_HEADER_BYTES)
        if not line or stream.tell() > _MAX_HEADER_BYTES:
            raise InputError(f'{path}: empty, truncated or not a PLY file: no complete header')
        line = line.removeprefix(b'\xef\xbb\xbf').strip()
        if line and not line.startswith((b'comment', b'obj_info')):  # these may be in any encoding
            lines.append(line)
    try:
        header = PlyData._parse_header(io.BytesIO(b'\n'.join([*lines, b''])))
    except (PlyParseError, ValueError) as error:
        raise InputError(f'{path}: bad PLY header: {error}') from error
    if not header.elements or header.elements[0].name != 'vertex':
        raise InputError(f"{path}: the first element of the PLY file must be 'vertex'")
    if any(isinstance(field, PlyListProperty) for field in header.elements[0].properties):
        raise InputError(f'{path}: vertices with list properties are not supported')
    return header


def _parse_ply_text(
    path: Path, start: int, vertices: PlyElement, fields: dict[str, str]
) -> np.ndarray:
    declared = vertices.dtype()
    # Text keeps every digit of a georeferenced coordinate, even one declared as a 32-bit float.
    row = [
        (name, np.float64 if name in (fields[axis] for axis in XYZ) else declared[name])
        for name in declared.names
    ]
    with path.open('rb') as stream, warnings.catch_warnings():
        warnings.simplefilter('ignore', UserWarning)  # about blank lines
        stream.seek(start)
        try:
            rows = np.loadtxt(stream, row, max_rows=vertices.count, ndmin=1)
        except ValueError as error:
            reason = str(error).partition(';')[0]
            raise InputError(f'{path}: truncated or damaged vertex data: {reason}') from error
    _check_count(path, vertices.count, len(rows))
    return _from_columns({field: rows[name] for field, name in fields.items()})


def _read_las(path: Path) -> np.ndarray:
    import laspy

    # laspy would go on to read every variable-length record that a damaged header claims.
    records = np.fromfile(path, '<u4', count=26)[25:].sum()
    if _LAS_RECORD_BYTES * int(records) > path.stat().st_size:
        raise InputError(f'{path}: truncated, damaged or not a LAS file')
    try:
        # The default backend starts threads, which a data loader's forked workers would wait on.
        with laspy.open(path, read_evlrs=False, laz_backend=laspy.LazBackend.Lazrs) as reader:
            header = reader.header
            room_for = (
                path.stat().st_size - header.offset_to_point_data
            ) // header.point_format.size
            _check_count(
                path, header.point_count, MAX_POINTS if header.are_points_compressed else room_for
            )
            fields = _find_fields(tuple(header.point_format.dimension_names))
            fields.update(
                zip(XYZ, XYZ, strict=True)
            )  # scaled and offset, unlike the stored X, Y, Z
            chunks = [
                _from_columns({field: np.asarray(chunk[name]) for field, name in fields.items()})
                for chunk in reader.chunk_iterator(_LAS_CHUNK)
            ]
    except (laspy.LaspyException, RuntimeError, ValueError, struct.error) as error:
        raise InputError(f'{path}: truncated, damaged or not a LAS file: {error}') from error
    _check_count(path, header.point_count, sum(map(len, chunks)))
    return _drop_blank_classification(np.concatenate(chunks), fields['label'])
