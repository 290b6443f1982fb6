import numpy as np

from pdnet.page.picking import Camera, hit, in_box, viewpoint
from tests.clouds import box, sheet

# A table above a floor, seen from above.
XYZ = np.float32([*sheet((-4, -4, 0), (4, 4, 0), 0.05), *sheet((-1, -1, 1), (1, 1, 1), 0.05)])
ABOVE = Camera(np.array([0, 0, 10.0]), np.array([0, 1.0, 0, 0]), np.radians(60), 1.5)


def test_a_ray_meets_the_nearest_surface_or_nothing():
    def at(*target):
        found = hit(XYZ, 0.15, ABOVE.position, target - ABOVE.position)
        return found and XYZ[found]

    np.testing.assert_allclose(at(0.5, 0.3, 1), (0.5, 0.3, 1), atol=0.08)
    np.testing.assert_allclose(at(3, 2, 0), (3, 2, 0), atol=0.08)
    assert at(6, 0, 0) is at(0, 0, 20) is None


def test_a_box_takes_only_what_is_seen_in_it():
    corners = np.sort(ABOVE.project(np.float32([(-0.8, -0.2, 1), (0.8, 0.8, 1)])), axis=0)
    found = XYZ[in_box(XYZ, 0.15, ABOVE, *corners)]
    assert len(found) == 25
    assert ((found >= (-0.8, -0.2, 1)) & (found <= (0.8, 0.8, 1))).all()
    assert in_box(XYZ, 0.15, ABOVE, np.zeros(2), np.full(2, 0.01)) == []


def test_a_point_in_a_room_is_shown_from_inside_it():
    room, target = np.float32(box((0, 0, 0), (4, 3, 2.5), 0.05, True)), np.float32([0, 1, 1])
    eye = viewpoint(room, 0.08, target, 3, np.array([2, 0.5, 0.2]))
    assert ((eye > 0) & (eye < (4, 3, 2.5))).all()
    np.testing.assert_allclose(room[hit(room, 0.08, eye, target - eye)], target, atol=0.1)
