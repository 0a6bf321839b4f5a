"""Stored data that belongs to a model's former build: a grid with a flat start, or an `.nl` file's order."""

from batchnlp.datasets.fingerprints import model_hash
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.modelling.model import Former, Model


def former_of(model: Model, stored_hash: str | None) -> Former | None:
    """The former build, if it is that and not the model itself whose hash begins like this."""
    if not stored_hash or model.recall_former is None or model_hash(model).startswith(stored_hash):
        return None
    former = model.recall_former(model)
    return former if former and model_hash(former.model).startswith(stored_hash) else None


def as_stored(bm: BatchModel, stored_hash: str | None) -> tuple[BatchModel, Former]:
    """What to run so as to go on with stored data, and how its rows relate to those of `bm`."""
    if former := former_of(bm.model, stored_hash):
        return BatchModel(former.model, bm.device, bm.dtype), former
    return bm, Former(bm.model)
