"""`pdnet label` in a real browser. CI sets PDNET_NEEDS_BROWSER, and then nothing here skips."""

import argparse
import io
import os
import shutil
import time
from http.client import HTTPConnection

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from pdnet.apis import Session
from pdnet.cli import label, main
from pdnet.compat.viser import LOOPBACK, start_server
from pdnet.formats.ply import write_ply
from pdnet.formats.table import point_table
from pdnet.page.picking import Camera
from pdnet.palette import make_palette
from pdnet.scenes import Scene
from tests.quick import CLASSES, site, write_sites

TIMEOUT = 60_000  # milliseconds
SIZE = dict(width=1000, height=760)
QUIET = ['--disable-background-networking', '--disable-component-update', '--disable-quic']
expect.set_options(timeout=TIMEOUT)


@pytest.fixture(scope='module')
def browser():
    program = next(filter(None, map(shutil.which, ('chromium', 'google-chrome'))), None)
    if program is None and not os.environ.get('PDNET_NEEDS_BROWSER'):
        pytest.skip('needs Chromium')
    with sync_playwright() as playwright:
        flags = [*QUIET, '--enable-unsafe-swiftshader']
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def serve(quick):
    pages = []

    def start(path):
        label.add_arguments(parser := argparse.ArgumentParser())
        pages.append(label.start(parser.parse_args([str(path), '--port=0'])))
        return pages[-1]

    yield start
    for page in pages:
        page.close()


def until(condition):
    deadline = time.monotonic() + TIMEOUT / 1000
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Tab:
    def __init__(self, browser, page):
        self.page, known = page, set(page.server.get_clients())
        self.tab = browser.new_page(viewport=SIZE)
        self.tab.set_default_timeout(TIMEOUT)
        self.tab.goto(page.url)
        expect(self.button('Next')).to_be_visible()
        until(lambda: set(page.server.get_clients()) - known)
        self.client = page.server.get_clients()[max(page.server.get_clients())]
        for toast in self.tab.get_by_role('alert').all():  # on software rendering
            toast.get_by_role('button').click()
        self.settle()

    def settle(self):
        """Until the camera has stood still for a second."""
        until(lambda: time.time() - self.client.camera.update_timestamp > 1)

    def button(self, name):
        return self.tab.get_by_role('button', name=name)

    def type(self, text):
        self.tab.get_by_role('textbox').first.fill(text)
        until(lambda: self.page.panel.name.value == text)

    def name(self, text, how='Add'):
        self.type(text)
        self.button(how).click()
        expect(self.button(f'{text} (')).to_be_visible()

    def pixel(self, *xyz):
        own, origin = self.client.camera, self.page.canvas.locator.cloud.origin
        camera = Camera(own.position, own.wxyz, own.fov, own.aspect)
        return (
            camera.project(np.float32([xyz - origin]))[0] * (own.image_width, own.image_height)
        ).tolist()

    def click(self, *xyz):
        self.tab.mouse.click(*self.pixel(*xyz))

    def colour_at(self, *xyz):
        x, y = map(int, self.pixel(*xyz))
        image = Image.open(io.BytesIO(self.tab.screenshot())).convert('RGB')
        return np.median(np.array(image)[y - 2 : y + 3, x - 2 : x + 3], axis=(0, 1))

    def shows(self, label, *xyz):
        """Whether that place has the hue of that class."""
        colour, wanted = self.colour_at(*xyz), make_palette(3)[label].astype(float)
        return colour @ wanted > 0.985 * np.linalg.norm(colour) * np.linalg.norm(wanted)


def test_from_a_cloud_to_labels_with_the_mouse(browser, serve, tmp_path):
    scene = site()
    write_ply(tmp_path / 'site.ply', point_table(scene['xyz'] + (5e5, 6e6, 0), scene['colour']))
    page = serve(tmp_path / 'site.ply')
    tab, disk = Tab(browser, page), Session(tmp_path / 'site_pdnet')
    ground, roof, lawn = np.add([(3, 3, 0), (10, 10, 5), (21, 5, 0)], (5e5, 6e6, 0))

    tab.click(*ground)
    expect(tab.tab.get_by_text('Add a class first')).to_be_visible()
    for name, place in zip(CLASSES, (ground, roof, lawn), strict=True):
        tab.name(name)
        tab.click(*place)
        expect(tab.button(f'{name} (1)')).to_be_visible()
    xyz, names = disk.clicks('site')
    assert names == list(CLASSES)
    np.testing.assert_allclose(xyz, [ground, roof, lawn], atol=0.6, rtol=0)
    until(lambda: tab.shows(1, *np.add(roof, (2.5, 2.5, 0))))
    assert tab.shows(2, *np.add(lawn, (0, 4, 0)))

    tab.button('ground (').click()
    tab.tab.keyboard.down('Shift')
    tab.tab.mouse.move(*tab.pixel(*np.add(ground, (8, -2, 0))))
    tab.tab.mouse.down()
    tab.tab.mouse.move(*np.add(tab.pixel(*np.add(ground, (8, -2, 0))), (40, -15)), steps=3)
    tab.tab.mouse.up()
    tab.tab.keyboard.up('Shift')
    until(lambda: disk.clicks('site')[1].count('ground') > 5)
    assert (disk.clicks('site')[0][3:, 2] == 0).all()
    tab.button('Undo').click()
    expect(tab.button('ground (1)')).to_be_visible()

    tab.tab.keyboard.down('Control')
    tab.click(*lawn)
    tab.tab.keyboard.up('Control')
    expect(tab.button('lawn (0)')).to_be_visible()
    tab.tab.keyboard.press('Control+z')
    expect(tab.button('lawn (1)')).to_be_visible()

    tab.tab.keyboard.press('c')
    until(lambda: np.allclose(tab.colour_at(*np.add(lawn, (0, 4, 0))), (60, 170, 60), atol=25))
    tab.tab.keyboard.press('c')
    until(lambda: tab.shows(1, *np.add(roof, (2.5, 2.5, 0))))
    tab.tab.get_by_text('Shown classes').click()
    tab.tab.get_by_role('checkbox').nth(1).uncheck()
    until(lambda: not tab.shows(1, *np.add(roof, (2.5, 2.5, 0))))

    tab.button('Export').click()
    expect(tab.tab.get_by_text('Exported 1 of 1')).to_be_visible()
    labels = Scene(tmp_path / 'site_pdnet/labels/site').read_cloud().labels
    assert (np.uint8([2, 64, 65])[scene['labels']] == labels).mean() > 0.8
    tab.tab.close()


def test_two_tabs_another_process_and_next(browser, serve, tmp_path):
    odd = '<img src=x onerror="document.title=1"> **b** {1}'
    write_sites(tmp_path, [*CLASSES, odd])
    page, disk = serve(tmp_path), Session(tmp_path)
    one, two = Tab(browser, page), Tab(browser, page)
    one.click(3, 3, 0)
    two.tab.keyboard.press('2')
    until(lambda: page.panel.chosen == 'house')
    two.click(10, 10, 5)
    disk.click('b', (21, 5, 0), odd)
    for tab in (one, two):
        for name in ('ground', 'house', odd):
            expect(tab.button(f'{name} (1)')).to_be_visible()
    two.tab.close()
    one.type(odd)
    one.button('Add').click()
    expect(one.tab.get_by_text(f'there is a class {odd!r} already')).to_be_visible()
    assert one.tab.locator('img[src=x]').count() == 0
    one.name('home', 'Rename')
    assert disk.clicks('a')[1] == ['ground', 'home']

    one.button('Next').click()
    expect(one.button('Label the marked point')).to_be_visible()
    canvas = page.canvas
    point = canvas.asked
    until(
        lambda: np.allclose(one.client.camera.look_at, canvas.locator.cloud.xyz[point], atol=0.01)
    )
    one.button('Label the marked point').click()
    expect(one.button('home (2)')).to_be_visible()
    np.testing.assert_allclose(
        disk.clicks(canvas.scene)[0][-1:], canvas.locator.coordinates([point])
    )

    other = 'a' if canvas.scene == 'b' else 'b'
    one.tab.get_by_role('combobox', name='Scene').click()
    one.tab.get_by_role('option', name=other, exact=True).click()
    until(lambda: page.canvas.scene == other)
    one.tab.close()


@pytest.mark.parametrize(
    ('path', 'headers', 'status'),
    [
        ('/', {}, 200),
        ('/', dict(Host='localhost:9000'), 200),
        ('/', dict(Host='other.example:{port}'), 403),
        ('/?websocket=ws://other.example', {}, 403),
        ('/', dict(Upgrade='websocket', Origin='http://127.0.0.1:{port}'), 101),
        ('/', dict(Upgrade='websocket', Origin='http://127.0.0.1:1'), 403),
        ('/', dict(Upgrade='websocket', Origin='https://other.example'), 403),
        ('/', dict(Upgrade='websocket', Origin='null'), 403),
    ],
)
def test_only_its_own_page_gets_in(path, headers, status, guarded):
    port = guarded.get_port()
    headers = {name: value.format(port=port) for name, value in headers.items()}
    if 'Upgrade' in headers:
        headers |= {'Connection': 'Upgrade', 'Sec-WebSocket-Version': '13'}
        headers['Sec-WebSocket-Key'] = 'A' * 22 + '=='
    connection = HTTPConnection('127.0.0.1', port, timeout=30)
    connection.request('GET', path, headers=headers)
    response = connection.getresponse()
    assert response.status == status
    if status == 200:
        assert response.headers['Content-Security-Policy'] == "frame-ancestors 'none'"
    connection.close()


@pytest.fixture(scope='module')
def guarded():
    yield (server := start_server(LOOPBACK, 0))
    server.stop()


def test_a_cloud_opens_its_own_root_again_on_this_machine_only(serve, tmp_path):
    write_ply(tmp_path / 'site.ply', point_table(site()['xyz']))
    first = serve(tmp_path / 'site.ply')
    first.session.add_class('wall')
    for path in ('site.ply', 'site_pdnet', 'site_pdnet/scenes/site/points.ply'):
        assert serve(tmp_path / path).session.classes == ('wall',)
    assert first.server.get_host() == '127.0.0.1'


def test_what_cannot_be_opened_is_named(tmp_path, capsys):
    (tmp_path / 'bad.ply').write_text('ply')
    write_sites(tmp_path / 'root')
    for words, message in [
        (['gone.las'], 'no such file'),
        (['bad.ply'], 'bad.ply'),
        (['root', '--unit=mm'], 'go with a cloud'),
        (['root', '--port=70000'], 'a port is'),
    ]:
        assert main(['label', str(tmp_path / words[0]), *words[1:]]) == 1
        assert message in capsys.readouterr().err
