"""The hooks that both of Lightning's packages call."""

from __future__ import annotations

from typing import Any

import gpuwhy


class Hooks:
    # Lightning has no hook after a checkpoint is written, so a phase lasts until the next batch.
    def on_train_batch_start(self, *_args: object, **_kwargs: object) -> None:
        gpuwhy.set_phase("train")

    def on_train_batch_end(self, trainer: Any, *_args: object, **_kwargs: object) -> None:  # noqa: ANN401
        gpuwhy.step(trainer.global_step)

    def on_validation_start(self, *_args: object) -> None:
        gpuwhy.set_phase("eval")

    def on_test_start(self, *_args: object) -> None:
        gpuwhy.set_phase("eval")

    def on_save_checkpoint(self, *_args: object) -> None:
        gpuwhy.set_phase("checkpoint")

    def teardown(self, *_args: object, **_kwargs: object) -> None:
        gpuwhy.set_phase(None)
