"""A real Lightning or Hugging Face training run on the CPU, whose steps call the simulated driver.

It prints `ready`, and starts at the first line of stdin. After step 150 it evaluates, slowly.
From step 280 on, each step is slow.
"""

import argparse
import ctypes
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

import gpuwhy

EVALUATE_AT, SLOW_FROM, STEPS = 150, 280, 298


class Model(torch.nn.Module):
    def __init__(self, cuda: ctypes.CDLL) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
        self.cuda = cuda
        self.steps = 0

    def forward(self, x: torch.Tensor) -> dict[str, torch.Tensor]:
        self.steps += self.training
        if not self.training or self.steps >= SLOW_FROM:
            time.sleep(0.2)
        kernel = ctypes.pointer(ctypes.pointer(ctypes.c_uint64(20_000_000)))
        self.cuda.cuLaunchKernel(None, 1, 1, 1, 1, 1, 1, 0, None, kernel, None)
        self.cuda.cuCtxSynchronize()
        return {"loss": self.layer(x).sum()}


def rows(count: int) -> list[dict[str, torch.Tensor]]:
    return [{"x": torch.ones(1)}] * count


def with_lightning(model: Model, folder: str, is_annotated: bool) -> Callable[[], object]:
    import lightning

    from gpuwhy.lightning import GpuwhyCallback

    class Module(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
            return self.model(**batch)["loss"]

        def validation_step(self, batch: dict[str, torch.Tensor]) -> None:
            self.model(**batch)

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.SGD(self.parameters(), lr=0.001)

    trainer = lightning.Trainer(
        accelerator="cpu",
        max_steps=STEPS,
        val_check_interval=EVALUATE_AT,
        num_sanity_val_steps=0,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        default_root_dir=folder,
        callbacks=[GpuwhyCallback()] if is_annotated else [],
    )
    loaders = [torch.utils.data.DataLoader(rows(count)) for count in (STEPS, 15)]
    return lambda: trainer.fit(Module(), *loaders)


def with_transformers(model: Model, folder: str, is_annotated: bool) -> Callable[[], object]:
    from transformers import Trainer, TrainingArguments

    from gpuwhy.transformers import GpuwhyCallback

    arguments = TrainingArguments(
        folder,
        use_cpu=True,
        max_steps=STEPS,
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        eval_strategy="steps",
        eval_steps=EVALUATE_AT,
        save_steps=EVALUATE_AT,
        report_to="none",
        disable_tqdm=True,
    )
    callbacks = [GpuwhyCallback()] if is_annotated else []
    return Trainer(
        model, arguments, train_dataset=rows(STEPS), eval_dataset=rows(15), callbacks=callbacks
    ).train


def main() -> None:
    frameworks = {"lightning": with_lightning, "transformers": with_transformers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=frameworks)
    parser.add_argument("folder", type=Path, help="where the simulator was built")
    parser.add_argument("--plain", action="store_true", help="without the callback")
    arguments = parser.parse_args()
    lines, sys.stdout = sys.stdout, sys.stderr
    torch.set_num_threads(1)
    model = Model(ctypes.CDLL(str(arguments.folder / "libcuda.so.1")))
    with tempfile.TemporaryDirectory() as folder:
        train = frameworks[arguments.framework](model, folder, not arguments.plain)
        print(json.dumps({"event": "ready"}), file=lines, flush=True)
        sys.stdin.readline()
        gpuwhy.label(run="sweep-7")
        train()
    # The interpreter would take seconds to end, in which the job would seem to stall.
    os._exit(0)


if __name__ == "__main__":
    main()
