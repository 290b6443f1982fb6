"""The controls beside the scan. Names reach them as text, or escaped."""

import html
from collections.abc import Callable, Sequence
from typing import Any

from viser import Icon

from pdnet.page.canvas import LAYERS, Look
from pdnet.palette import make_palette

_HELP = '<b>Click</b> labels a point, <b>Shift-drag</b> a box. <b>Ctrl-click</b> removes a click.'


class Panel:
    """`changed` is called when the `look` does."""

    def __init__(self, gui: Any, scenes: Sequence[str], first: str, changed: Callable) -> None:
        self._gui, self._changed = gui, changed
        self.chosen: str | None = None  # the class that a click gives
        self._classes: tuple[str, ...] = ()
        self._buttons, self._boxes = list[Any](), list[Any]()

        self.scene = gui.add_dropdown('Scene', scenes, initial_value=first)
        self.status, self._bar = gui.add_html(''), gui.add_progress_bar(0)
        self._list = gui.add_folder('Classes')
        self.name = gui.add_text('Name', '')
        self.naming = gui.add_button_group('Class', ('Add', 'Rename'))
        gui.add_html(_paragraph(_HELP))
        self.next = gui.add_button(
            'Next', icon=Icon.TARGET, hint='The point most worth a click (N)'
        )
        self.accept = gui.add_button('Label the marked point', visible=False)
        self.undo = gui.add_button('Undo', icon=Icon.ARROW_BACK_UP, color='gray')
        self.export = gui.add_button('Export', icon=Icon.DOWNLOAD, color='gray')
        self._layer = gui.add_dropdown('Show', LAYERS)
        self._top = gui.add_slider('Up to height', 0.0, 1.0, 0.01, 1.0, hint='Cuts off a ceiling')
        self._size = gui.add_slider('Point size', 0.25, 4.0, 0.25, 1.0)
        self._hiding = gui.add_folder('Shown classes', expand_by_default=False)
        for control in (self._layer, self._top, self._size):
            control.on_update(changed)
        gui.add_command('Show colour or labels', hotkey='C').on_trigger(self._flip)
        for digit in range(1, 10):
            command = gui.add_command(f'Choose class {digit}', hotkey=str(digit))
            command.on_trigger(self._choosing(digit - 1))

    @property
    def look(self) -> Look:
        hidden = [label for label, box in enumerate(self._boxes) if not box.value]
        return Look(self._layer.value, hidden, self._top.value, self._size.value)

    def list_classes(self, classes: tuple[str, ...], clicks: Sequence[int]) -> None:
        """With the number of clicks that each has."""
        self._classes = classes
        if self.chosen not in classes:
            self.chosen = classes[0] if classes else None
        while len(self._buttons) > len(classes):
            self._buttons.pop().remove()
            self._boxes.pop().remove()
        for label in range(len(self._buttons), len(classes)):
            with self._list:
                button = self._gui.add_button('', color=tuple(make_palette(label + 1)[-1].tolist()))
            with self._hiding:
                box = self._gui.add_checkbox('', True)
            button.on_click(self._choosing(label))
            box.on_update(self._changed)
            self._buttons.append(button)
            self._boxes.append(box)
        for button, box, name, count in zip(
            self._buttons, self._boxes, classes, clicks, strict=True
        ):
            button.label, box.label = f'{name} ({count})', name
        self._mark_chosen()

    def say(self, text: str, share: float | None = None, bad: bool = False) -> None:
        """Show a line, and a bar if a `share` of some work is done."""
        self.status.content = _paragraph(html.escape(text), '#c92a2a' if bad else 'inherit')
        self._bar.value = 100 * (share or 0)

    def _flip(self, _: object) -> None:
        self._layer.value = 'labels' if self._layer.value == 'colour' else 'colour'

    def _choosing(self, label: int) -> Callable:
        async def choose(_: object) -> None:  # at once, so that it holds for the very next click
            if label < len(self._classes):
                self.chosen = self._classes[label]
                self._mark_chosen()

        return choose

    def _mark_chosen(self) -> None:
        for button, name in zip(self._buttons, self._classes, strict=False):
            button.icon = Icon.HAND_FINGER if name == self.chosen else None


def _paragraph(markup: str, colour: str = 'inherit') -> str:
    # Two lines high at least, so that the buttons below stay where they are.
    style = 'padding:0.2em 0.9em;font-size:0.8em;min-height:3.6em;overflow-wrap:anywhere'
    return f'<div style="{style};color:{colour}">{markup}</div>'
