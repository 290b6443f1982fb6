"""The page: it turns gestures into calls of a `Session`, and shows what comes of them.

One thread takes the gestures, in order, and is never long busy: a click is on disk at once. Another
fits and labels. A third watches the files, and a fourth makes the other scenes' features.
"""

import threading
import traceback
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pdnet.apis.prediction import Prediction
from pdnet.apis.session import Session, Suggestion
from pdnet.compat.viser import LOOPBACK, start_server
from pdnet.errors import InputError
from pdnet.page.canvas import Canvas
from pdnet.page.panel import Panel
from pdnet.page.picking import Camera

_WATCH_SECONDS = 1.0


class _Closed(BaseException):
    """Ends slow work, which would take an `Exception` for the fault of one scene."""


class _Gesture:
    """An event, with how things stood when it came."""

    def __init__(self, event: Any, canvas: Canvas, panel: Panel) -> None:
        self.event, self.canvas, self.asked = event, canvas, canvas.asked
        self.chosen, self.name, self.pressed = panel.chosen, panel.name.value, panel.naming.value
        if hasattr(event, 'screen_min'):
            own = event.client.camera
            self.camera = Camera(own.position, own.wxyz, own.fov, own.aspect)

    @property
    def ray(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.event.ray_origin), np.array(self.event.ray_direction)


class Page:
    """Serves a root to this machine until `close`. All its tabs show the same.

    Args:
        root: A scene folder.
        scene: The one to show first.
        out: Where Export writes.
        port: The first one to try.
        device: By default the GPU, if there is one.
    """

    def __init__(
        self, root: Path, scene: str | None, out: Path, port: int = 8080, device: str | None = None
    ) -> None:
        self.session = session = Session(root, device, self._report)
        scene = scene or (session.folder.training_ids() or session.scenes)[0]
        locator, self.out = session.locator(scene), out
        self._gestures, self._fits, self._others = (ThreadPoolExecutor(n) for n in (1, 1, 2))
        self._closed, self._stale, self._labelled = (threading.Event() for _ in range(3))
        self.painted = threading.Event()
        self._ready: set[str] = set()  # the scenes that have their features
        self._version: object = None  # of the files, as they are shown
        self._waiting = False  # whether a fit is under way

        self.server = start_server(LOOPBACK, port)
        self.url = f'http://{LOOPBACK}:{self.server.get_port()}'
        self.panel = Panel(self.server.gui, session.scenes, scene, self._on(self._draw))
        self._show(Canvas(self.server, scene, locator))
        self._connect()
        self._run(self._gestures, self._refresh)
        self._run(self._others, self._watch)
        self._run(self._others, self._prepare_others)

    def close(self) -> None:
        """Save any click that is under way, and give up all else."""
        self._closed.set()
        self._labelled.set()
        self._gestures.shutdown()
        for threads in (self._fits, self._others):
            threads.shutdown(cancel_futures=True)
        self.server.stop()

    def label(self, canvas: Canvas, points: list[int], name: str) -> None:
        """Save clicks on these points of a canvas's cloud. `painted` is set as labels follow."""
        self.session.click(canvas.scene, canvas.locator.coordinates(points), name)
        self._refresh()

    def _connect(self) -> None:
        panel, scene, gui = self.panel, self.server.scene, self.server.gui
        scene.on_click()(self._on(self._click))
        scene.on_click(modifier='cmd/ctrl')(self._on(self._remove))
        scene.on_rect_select(modifier='shift')(self._on(self._box))
        panel.scene.on_update(self._on(lambda *_: self._switch(panel.scene.value)))
        panel.naming.on_click(self._on(self._name))
        panel.accept.on_click(self._on(self._accept))
        panel.export.on_click(self._on(lambda *_: self._run(self._fits, self._export)))
        panel.next.on_click(next_ := self._on(lambda *_: self._run(self._fits, self._ask)))
        panel.undo.on_click(undo := self._on(self._undo))
        gui.add_command('Next', hotkey='N').on_trigger(next_)
        gui.add_command('Undo', hotkey='Z', modifier='cmd/ctrl').on_trigger(undo)

    def _on(self, action: Callable[[_Gesture], object]) -> Callable:
        async def callback(event: Any) -> None:  # viser keeps the order of coroutines alone
            self._run(self._gestures, action, _Gesture(event, self.canvas, self.panel))

        return callback

    def _run(self, threads: ThreadPoolExecutor, work: Callable, *arguments: object) -> None:
        def attempt() -> None:
            try:
                work(*arguments)
            except _Closed:
                pass
            except (InputError, OSError) as error:
                self._complain(str(error))
            except Exception as error:
                traceback.print_exc()
                self._complain(f'{type(error).__name__}: {error}')

        with suppress(RuntimeError):  # it is closed
            threads.submit(attempt)

    def _complain(self, text: str) -> None:
        print(f'pdnet: {text}', flush=True)
        if not self._closed.is_set():
            self.panel.say(text, bad=True)

    # Gestures

    def _click(self, gesture: _Gesture) -> None:
        self._label(gesture, gesture.canvas.hit(*gesture.ray))

    def _box(self, gesture: _Gesture) -> None:
        corners = np.array([gesture.event.screen_min, gesture.event.screen_max])
        self._label(gesture, gesture.canvas.in_box(gesture.camera, *corners))

    def _accept(self, gesture: _Gesture) -> None:
        self._label(gesture, [] if gesture.asked is None else [gesture.asked])

    def _label(self, gesture: _Gesture, points: list[int]) -> None:
        if gesture.chosen is None:
            raise InputError('Add a class first: type its name, and press Add.')
        if points:
            self.label(gesture.canvas, points, gesture.chosen)

    def _remove(self, gesture: _Gesture) -> None:
        canvas = gesture.canvas
        if (point := canvas.click_at(*gesture.ray)) is not None:
            clicks = self.session.store.clicks(canvas.scene)
            at = canvas.locator.points_of(clicks, canvas.scene) == point
            self.session.remove(canvas.scene, np.array([click.xyz for click in clicks])[at])
            self._refresh()

    def _undo(self, _: object) -> None:
        if scene := self.session.undo():
            self._switch(scene)
            self._refresh()

    def _name(self, gesture: _Gesture) -> None:
        before, name = self.session.classes, gesture.name
        if gesture.pressed == 'Add':
            self.session.add_class(name)
        else:
            self.session.rename_class(gesture.chosen or '', name)
        self.panel.chosen = next((n for n in self.session.classes if n not in before), None)
        self.panel.name.value = ''
        self._refresh()

    def _switch(self, scene: str) -> None:
        if scene != self.canvas.scene:
            try:
                self._show(Canvas(self.server, scene, self.session.locator(scene)))
            finally:
                if self.panel.scene.value != self.canvas.scene:
                    self.panel.scene.value = self.canvas.scene
            self._refresh()

    # What is shown

    def _show(self, canvas: Canvas) -> None:
        canvas.draw(self.panel.look)
        self.canvas, start = canvas, self.server.initial_camera
        start.position, start.look_at = place = canvas.overview()
        start.far = 100 * float(np.linalg.norm(place[0] - place[1]))
        start.near = start.far / 1e5
        self._fly(*place)

    def _fly(self, position: np.ndarray, target: np.ndarray) -> None:
        start = self.server.initial_camera
        for client in self.server.get_clients().values():
            with client.atomic():
                client.camera.near, client.camera.far = start.near, start.far
                client.camera.position, client.camera.look_at = position, target

    def _draw(self, _: object = None) -> None:
        self.canvas.draw(self.panel.look)

    def _refresh(self) -> None:
        """Show the classes and clicks that are on disk, and have the labels follow."""
        store, canvas = self.session.store, self.canvas
        self._version = store.version(self.session.scenes)
        classes, clicks = store.snapshot(self.session.scenes)
        counts = Counter(click.name for own in clicks.values() for click in own)
        self.panel.list_classes(classes.names, [counts[name] for name in classes.names])
        own = canvas.locator.resolve(clicks[canvas.scene], classes, store.path(canvas.scene))
        canvas.set_clicks(*own)
        self.panel.accept.visible = canvas.asked is not None
        if not self._stale.is_set():
            self._stale.set()
            self._run(self._fits, self._predict)

    def _paint(self, canvas: Canvas, prediction: Prediction) -> None:
        if canvas is not self.canvas:
            return
        canvas.set_labels(prediction)
        self._draw()
        self.painted.set()
        if not self._stale.is_set():
            count = len(self.session.store.clicks(canvas.scene))
            hint = 'Choose a class, and click on it.' if self.panel.chosen else 'Add your classes.'
            self.panel.say(f'{count:,} click{"s" * (count != 1)} in this scene.' if count else hint)

    def _go_to(self, found: Suggestion) -> None:
        self._switch(found.scene)
        clients = list(self.server.get_clients().values())
        eye = clients[0].camera.position if clients else self.canvas.overview()[0]
        self._fly(*self.canvas.ask(found.point, eye))
        self.panel.accept.visible = True
        waiting = len(set(self.session.folder.training_ids()) - self._ready)
        self.panel.say(
            'What is the marked point?' + f' ({waiting} scenes not ready)' * bool(waiting)
        )

    # Slow work

    def _predict(self) -> None:
        self._stale.clear()
        canvas, self._waiting = self.canvas, True
        try:
            if canvas.scene not in self._ready:
                self.panel.say('Reading the scan. You can click already.', 0)
                self.session.prepare(canvas.scene, hold=True)
                self._ready.add(canvas.scene)
            prediction = self.session.predict(canvas.scene)
        finally:
            self._waiting = False
            self._labelled.set()
        self._run(self._gestures, self._paint, canvas, prediction)

    def _ask(self) -> None:
        training = self.session.folder.training_ids()
        among = [scene for scene in training if scene in self._ready] or [self.canvas.scene]
        if found := self.session.suggest(1, among):
            self._run(self._gestures, self._go_to, found[0])
        else:
            self.panel.say('There is nothing left to ask for.')

    def _export(self) -> None:
        def starting(scene: str) -> None:
            if self._closed.is_set():
                raise _Closed
            scenes = self.session.scenes
            self.panel.say(f'Exporting {scene}.', scenes.index(scene) / len(scenes))

        self._waiting = True
        try:
            report = self.session.export(self.out, starting=starting)
        finally:
            self._waiting = False
        failed = [f'{scene} failed: {cause}.' for scene, cause in report.failed.items()]
        text = (
            f'Exported {len(report.labelled)} of {len(self.session.scenes)} scenes to {self.out}.'
        )
        self.panel.say(' '.join([text, *failed, *report.notes[:3]]), bad=bool(failed))

    def _report(self, scene: str, done: int, total: int) -> None:
        if self._closed.is_set():
            raise _Closed
        if self._waiting:
            self.panel.say(
                f'Looking at {scene}: view {done + 1}. You can click already.', done / total
            )

    def _watch(self) -> None:
        """For clicks that come from another process, or from an editor."""
        while not self._closed.wait(_WATCH_SECONDS):
            if self._version not in (None, self.session.store.version(self.session.scenes)):
                self._version = None
                self._run(self._gestures, self._refresh)

    def _prepare_others(self) -> None:
        self._labelled.wait()
        for scene in self.session.folder.training_ids():
            while (self._waiting or self._stale.is_set()) and not self._closed.wait(0.2):
                pass
            if self._closed.is_set():
                return
            if scene not in self._ready:
                try:
                    self.session.prepare(scene)
                    self._ready.add(scene)
                except InputError as error:
                    self._complain(str(error))
