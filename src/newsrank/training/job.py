"""What a trainer is given."""

from dataclasses import dataclass

from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions
from newsrank.models.base import Model
from newsrank.models.prepared import Prepared
from newsrank.training.checkpoint import Checkpoint


@dataclass(frozen=True)
class TrainingJob:
    model: Model  # newly built, and on its device
    prepared: Prepared  # its values are saved with the model
    data: Dataset
    impressions: Impressions  # all that may be learnt from
    checkpoint: Checkpoint | None
