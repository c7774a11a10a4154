"""For the Hugging Face Trainer: `Trainer(..., callbacks=[GpuwhyCallback()])`."""

from __future__ import annotations

from transformers import TrainerCallback, TrainerControl, TrainerState

import gpuwhy


def _announce(control: TrainerControl) -> None:
    """The Trainer has no hook before an evaluation or a save, but its flags say what comes next."""
    if control.should_evaluate:
        gpuwhy.set_phase("eval")
    elif control.should_save:
        gpuwhy.set_phase("checkpoint")


class GpuwhyCallback(TrainerCallback):
    """Announces optimizer steps, and the phases `train`, `eval` and `checkpoint`."""

    def on_step_begin(self, *_args: object, **_kwargs: object) -> None:
        gpuwhy.set_phase("train")

    def on_step_end(
        self, _args: object, state: TrainerState, control: TrainerControl, **_kwargs: object
    ) -> None:
        gpuwhy.step(state.global_step)
        _announce(control)

    def on_epoch_end(
        self, _args: object, _state: object, control: TrainerControl, **_kwargs: object
    ) -> None:
        _announce(control)

    def on_prediction_step(self, *_args: object, **_kwargs: object) -> None:
        gpuwhy.set_phase("eval")

    def on_evaluate(
        self, _args: object, _state: object, control: TrainerControl, **_kwargs: object
    ) -> None:
        gpuwhy.set_phase("checkpoint" if control.should_save else None)

    def on_predict(self, *_args: object, **_kwargs: object) -> None:
        gpuwhy.set_phase(None)

    def on_train_end(self, *_args: object, **_kwargs: object) -> None:
        gpuwhy.set_phase(None)
