"""The trainer of `live`: first its content model, then its rankers."""

from dataclasses import replace
from typing import Any

import numpy as np

from newsrank.models.live.model import FROZEN, RANKER_SHARE, Live
from newsrank.models.prepared import last_share
from newsrank.models.registry import entry
from newsrank.training.job import TrainingJob
from newsrank.training.live.rankers import fit_rankers
from newsrank.training.trainers import run_trainer


def fit_live(job: TrainingJob) -> dict[str, Any]:
    model, data, split = job.model, job.data, job.impressions
    assert isinstance(model, Live) and model.of_content.train is not None
    early = model.of_content.train.impressions
    early_data = replace(data, splits=data.splits | {"train": early})
    content_job = TrainingJob(model.content, model.of_content, early_data, early, job.checkpoint)
    content = run_trainer(entry(model.settings.content), content_job)
    model.of_content.finish()
    if model.settings.content == FROZEN:
        return fit_rankers(model, job.prepared, data, split)
    unseen = split.take(np.flatnonzero(last_share(split, RANKER_SHARE)))
    return fit_rankers(model, job.prepared, data, unseen) | {"content": content}
