import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from training.data.room_simulation import SOURCE_POSITION_COUNT, ArrayRoom
from training.separation.mask_model import MaskModels
from training.separation.train_masks import TrainingSchedule, train_masks


def create_anechoic_room():
    delays_samples = np.stack([np.full(SOURCE_POSITION_COUNT, 2), np.arange(SOURCE_POSITION_COUNT)], axis=1)
    impulse_responses = np.eye(SOURCE_POSITION_COUNT, dtype=np.float32)[delays_samples].swapaxes(1, 2)
    return ArrayRoom(impulse_responses, delays_samples - delays_samples[:, :1])


def run_training(corpus, **schedule_options):
    torch.manual_seed(0)
    schedule = TrainingSchedule(mixtures_per_round=2, mixture_duration_s=5, warm_up_steps=5, **schedule_options)
    return list(train_masks(MaskModels(), corpus, [create_anechoic_room()], schedule, np.random.default_rng(0)))


@pytest.mark.usefixtures("single_torch_thread")
def test_training_improves_both_passes_over_the_classifier_alone(corpus):
    (untrained_losses,) = run_training(corpus, round_count=1, steps_per_round=1)

    first_round_losses, second_round_losses = run_training(corpus, round_count=2, steps_per_round=60)

    assert np.less(first_round_losses, 0.9 * np.array(untrained_losses)).all()
    assert np.isfinite(second_round_losses).all()
