"""The trainer of `live`: first its content model, then its rankers."""

from dataclasses import replace

from newsrank.models.job import TrainingJob
from newsrank.models.live.model import Division, Live
from newsrank.models.registry import entry
from newsrank.models.report import TrainerReport
from newsrank.training.live.rankers import LiveReport, fit_rankers
from newsrank.training.trainers import run_trainer


def fit_live(job: TrainingJob[Live]) -> LiveReport:
    model = job.model
    content_report = _fit_content(job)
    impressions = Division(job.impressions, model.settings).for_rankers()
    report = fit_rankers(model, job.data, impressions)
    model.store(job.prepared)
    if not model.settings.content_is_frozen:
        report["content"] = content_report
    return report


def _fit_content(job: TrainingJob[Live]) -> TrainerReport:
    """On the impressions that the content model was built from."""
    model = job.model
    prepared = model.content_prepared
    assert prepared.train is not None
    impressions = prepared.train.impressions
    data = replace(job.data, splits=job.data.splits | {"train": impressions})
    content_job = TrainingJob(model.content, prepared, data, impressions, job.checkpoint)
    report = run_trainer(entry(model.settings.content), content_job)
    prepared.finish()
    return report
