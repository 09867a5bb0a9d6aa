"""Captions from a stored trial, for images of its corpus or for new photographs."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch

from trainable.corpus.features.backbone import Backbone
from trainable.corpus.image_ids import image_id
from trainable.decoding.outputs import final_describer
from trainable.errors import InputError
from trainable.models.declaration import Model
from trainable.models.inputs import Regions
from trainable.plugins.importing import blaming
from trainable.preparation.prepared import Inputs
from trainable.registry.registry import BUILT_IN, Registry
from trainable.settings.definitions import restore
from trainable.store import Store
from trainable.text.planning import Caption
from trainable.training.stages import TrialSetup
from trainable.workspace.paths import PLUGINS, TRIALS, record_path
from trainable.workspace.records import Record, read_record


def caption_images(
    store: Store, trial: str, images: Sequence[str | Path], trust_code: bool = False
) -> list[list[Caption]]:
    """Each image's n best. `trial` is a key or the start of one; an image is a photograph's path or an id."""
    record = _finished_record(store, trial)
    registry = (
        Registry.from_json(each for each in record.plugins if each["kind"] == Model.KIND).allow(store)
        if trust_code
        else BUILT_IN
    )
    if (name := record.settings["model"]) not in registry.models:
        folders = [f"{PLUGINS}/{each['origin']['source']}" for each in record.plugins if each["name"] == name]
        raise InputError(
            f"The model {name} is a plugin, so captioning runs the code in {store.name}/{folders[0]}. "
            "If you trust it, add --trust-code."
        )
    setup = TrialSetup(store, restore(record.settings), Inputs(**record.inputs), False, registry)
    known, backbone, batches = set(setup.features.ids), None, []
    for image in images:
        path = Path(image).expanduser()
        if record.extractor and path.is_file():
            backbone = backbone or Backbone.restore(record.extractor)
            batches.append(_extracted(backbone, path, setup))
        elif image_id(str(image)) in known:
            batches.append(setup.loader([image_id(str(image))])(np.zeros(1, np.int64)))
        elif path.is_file():
            raise InputError(
                f"{image}: this trial read imported features, so it can caption only its corpus."
            )
        else:
            raise InputError(f"{image} is neither a file nor an image of this trial's corpus.")
    with blaming(registry.models[name].place) if registry.plugins else nullcontext():
        describer = final_describer(setup.trained_model(record.models[-1]), setup.layout, setup.settings)
        return [describer.batch(regions)[0] for regions in batches]


def _finished_record(store: Store, trial: str) -> Record:
    keys = [key for key in store.names(TRIALS) if key.startswith(trial)]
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


def _extracted(backbone: Backbone, path: Path, setup: TrialSetup) -> Regions:
    (found,) = backbone.extract([path])
    assert found.boxes is not None
    kept = slice(setup.settings.regions_max)
    features = torch.tensor(found.features[None, kept]).half()  # as the feature store would hold them
    return Regions(
        features.to(setup.device, setup.dtype), torch.tensor(found.boxes[None, kept]).to(setup.device), None
    )
