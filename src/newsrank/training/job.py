"""All that a plug-in needs for a trainer of its own."""

from newsrank.models.job import TrainingJob
from newsrank.models.report import TrainerReport
from newsrank.training.trainers import run_training_loop

__all__ = ["TrainerReport", "TrainingJob", "run_training_loop"]
