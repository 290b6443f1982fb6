"""The labels that a scene has already, which a prediction leaves as they are."""

from dataclasses import dataclass, replace

import numpy as np

from pdnet.apis.prediction import Prediction
from pdnet.errors import InputError
from pdnet.formats.clouds import open_cloud
from pdnet.formats.table import decoding
from pdnet.limits import IGNORE
from pdnet.scenes import Classes, Scene
from pdnet.scenes.classes import CodesNeededError
from pdnet.scenes.cloud_sources import FileCloud
from pdnet.scenes.fields import by_plain_name
from pdnet.scenes.label_fields import GIVEN, LabelFields


@dataclass(frozen=True)
class KeptLabels:
    """(n,) values for those of a cloud's points where (N,) `rows` holds."""

    rows: np.ndarray
    labels: np.ndarray
    codes: np.ndarray  # as the file has them, which for merged codes need not be the first
    confidence: np.ndarray  # 1, or that of the earlier prediction which a label is from
    given: np.ndarray  # whether it is its user's, and not such a prediction's

    def applied(self, prediction: Prediction) -> Prediction:
        labels, confidence = prediction.labels.copy(), prediction.confidence.copy()
        labels[self.rows], confidence[self.rows] = self.labels, self.confidence
        return replace(prediction, labels=labels, confidence=confidence)

    def agreeing(self, prediction: Prediction) -> 'KeptLabels':
        """Those that a person gave, and that the prediction has too."""
        same, rows = self.given & (prediction.labels[self.rows] == self.labels), self.rows.copy()
        rows[self.rows] = same
        fields = (self.labels, self.codes, self.confidence, self.given)
        return KeptLabels(rows, *(each[same] for each in fields))

    def fields(self, codes: np.ndarray) -> dict[str, np.ndarray]:
        """The output's `label`, from these (N,) predicted codes, and its mark of given labels."""
        widest = np.min_scalar_type(int(self.codes.max(initial=0)))
        label, given = codes.astype(np.result_type(codes, widest)), np.zeros(len(codes), np.uint8)
        label[self.rows], given[self.rows] = self.codes, self.given
        return {'label': label, GIVEN: given}

    def describe(self, prediction: Prediction) -> str:
        """What was kept, and how the model's own `prediction` stands to it."""
        if not len(self.labels):
            return 'it has no labels to keep'
        differing = (prediction.labels[self.rows] != self.labels).sum()
        note = (
            f'kept the labels of {len(self.labels):,} of {len(self.rows):,} points; the model '
            f'differs at {differing:,}'
        )
        if guessed := (~self.given).sum():
            note += f'. {guessed:,} are an earlier prediction, which --keep-corrections would renew'
        return note


def find_kept_labels(scene: Scene, classes: Classes, corrections_only: bool) -> KeptLabels:
    """Those that training would read, or of them those that no model put there."""
    if scene.sources.classes not in (classes, Classes.numbered()):
        raise InputError(
            "its labels cannot be kept beside the model's, as classes.txt lacks some of these: "
            + ', '.join(classes.names)
        )
    try:
        return _read(scene, classes, corrections_only)
    except CodesNeededError as error:
        if scene.sources.classes is not Classes.numbered():
            raise
        raise InputError(
            f"{error.cause}. Without a classes.txt, labels are read as the model's; `pdnet prepare "
            'scans` makes a root with one, in which to give the codes'
        ) from error


def _read(scene: Scene, classes: Classes, corrections_only: bool) -> KeptLabels:
    source, reading = scene.sources.cloud, scene.sources.reading
    if not isinstance(source, FileCloud):
        labels = scene.read_cloud().labels
        labels = Classes(classes.names).decode(labels, source.where)  # to refuse others
        rows = labels != IGNORE
        sure = np.ones(rows.sum(), np.float32)
        return KeptLabels(rows, labels[rows], classes.encode(labels[rows]), sure, sure > 0)

    file = open_cloud(source.file)
    table, fields = source.table(file), LabelFields(file.path, file.fields, classes, reading)
    if (values := fields.values(table)) is None:
        values = np.full(len(table), -1, np.int8)
    if (guessed := fields.guessed(table)) is None:
        if corrections_only:
            raise InputError(
                f'{file.path} is a prediction without its field unedited_label, which shows what '
                'was corrected. Set the labels to renew to no label, and use --keep-labels'
            )
        guessed = np.zeros(len(table), bool)
    labels = classes.decode(values, file.path)
    if scene.read_clicks():
        points, clicked = scene.find_clicks(scene.read_cloud(labels=False))
        values, guessed = np.where(labels == IGNORE, 0, values).astype(np.int32), guessed.copy()
        labels[points], values[points], guessed[points] = clicked, classes.encode(clicked), False
    rows = (labels != IGNORE) & ~(guessed & corrections_only)
    confidence = np.ones(len(table), np.float32)
    if (guessed & rows).any() and (field := by_plain_name(file.fields).get('confidence')):
        with decoding(file.path):
            confidence[guessed] = file.read({'confidence': field})['confidence'][guessed]
    return KeptLabels(rows, labels[rows], values[rows], confidence[rows], ~guessed[rows])
