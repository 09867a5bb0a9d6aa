"""Captions from a stored trial, for images of its corpus or for new photographs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from trainable.corpus.backbone import Backbone
from trainable.corpus.image_ids import image_id
from trainable.decoding.outputs import final_describer
from trainable.errors import InputError
from trainable.models.inputs import Regions
from trainable.preparation.prepared import Inputs
from trainable.recipes import restore
from trainable.records import Record, read_record, record_path
from trainable.store import Store
from trainable.text.planning import Caption
from trainable.training.stages import Cell


def caption_images(store: Store, trial: str, images: Sequence[str | Path]) -> list[list[Caption]]:
    """Each image's n best. `trial` is a key or the start of one; an image is a photograph's path or an id."""
    record = _finished_record(store, trial)
    cell = Cell(store, restore(record.settings), Inputs(**record.inputs))
    known, backbone, batches = set(cell.features.ids), None, []
    for image in images:
        path = Path(image).expanduser()
        if record.extractor and path.is_file():
            backbone = backbone or Backbone.restore(record.extractor)
            batches.append(_extracted(backbone, path, cell))
        elif image_id(str(image)) in known:
            batches.append(cell.loader([image_id(str(image))])(np.zeros(1, np.int64)))
        elif path.is_file():
            raise InputError(
                f"{image}: this trial read imported features, so it can caption only its corpus."
            )
        else:
            raise InputError(f"{image} is neither a file nor an image of this trial's corpus.")
    describer = final_describer(cell.trained_model(record.models[-1]), cell.layout, cell.settings)
    return [describer.batch(regions)[0] for regions in batches]


def _finished_record(store: Store, trial: str) -> Record:
    keys = [key for key in store.names("trials") if key.startswith(trial)]
    if len(keys) != 1:
        raise InputError(
            f"{len(keys)} trials have a key that starts with '{trial}'. `capsweep status` lists them."
        )
    if (record := read_record(store, keys[0])) is None:
        path = record_path(keys[0])
        raise store.damaged(path, "it is not a trial's record" if store.exists(path) else None)
    if record.state != "finished":
        raise InputError(f"Trial {record.key} is {record.state}, so it has no weights to caption with.")
    return record


def _extracted(backbone: Backbone, path: Path, cell: Cell) -> Regions:
    (found,) = backbone.extract([path])
    assert found.boxes is not None
    kept = slice(cell.settings.regions_max)
    features = torch.tensor(found.features[None, kept]).half()  # as the feature store would hold them
    return Regions(
        features.to(cell.device, cell.dtype), torch.tensor(found.boxes[None, kept]).to(cell.device), None
    )
