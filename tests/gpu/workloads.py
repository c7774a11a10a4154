"""The PyTorch workloads. Each builder returns a function that runs one step and waits for it."""

import multiprocessing
import threading
import time
from collections.abc import Callable

import torch

Step = Callable[[], object]

WIDTH = 256
BATCH = 64
WORKERS = 2

# Faults set these: a worker's time for a batch, and whether `elementwise` reads as it goes.
batch_s = multiprocessing.RawValue("d", 0.0)
logs_loss = threading.Event()


def burn(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(200))


def augment(sample: torch.Tensor) -> torch.Tensor:
    burn(batch_s.value / BATCH)
    return sample


def log_loss(values: torch.Tensor) -> object:
    return values[0, 0].item()


class Trainer:
    """Small enough that the host sets the pace, which is when tracing and a hog cost most."""

    def __init__(self, device: str) -> None:
        layers = []
        for _ in range(12):
            layers += [torch.nn.Linear(WIDTH, WIDTH), torch.nn.LayerNorm(WIDTH), torch.nn.GELU()]
        self.model = torch.nn.Sequential(*layers).to(device)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-3)

    def learn(self, batch: torch.Tensor) -> torch.Tensor:
        self.optimizer.zero_grad(set_to_none=True)
        loss = torch.nn.functional.mse_loss(self.model(batch), batch)
        loss.backward()
        self.optimizer.step()
        return loss.detach()


class Samples:
    def __len__(self) -> int:
        return 10**9

    def __getitem__(self, index: int) -> torch.Tensor:
        return augment(torch.randn(WIDTH))


def eager(device: str) -> Step:
    trainer = Trainer(device)
    batch = torch.randn(BATCH, WIDTH, device=device)
    return lambda: trainer.learn(batch).item()


def graph(device: str) -> Step:
    if device == "cpu":
        return eager(device)
    trainer = Trainer(device)
    batch = torch.randn(BATCH, WIDTH, device=device)

    # Libraries set themselves up on first use, which must not happen during a capture.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            trainer.learn(batch)
    torch.cuda.current_stream().wait_stream(stream)

    captured = torch.cuda.CUDAGraph()
    trainer.optimizer.zero_grad(set_to_none=True)
    with torch.cuda.graph(captured, stream=stream):
        loss = trainer.learn(batch)

    # The graph holds only addresses, so the step has to keep the tensors alive.
    def step(_keep: object = (trainer, batch)) -> object:
        captured.replay()
        return loss.item()

    return step


def dataloader(device: str) -> Step:
    trainer = Trainer(device)
    loader = torch.utils.data.DataLoader(
        Samples(),
        batch_size=BATCH,
        num_workers=WORKERS,
        pin_memory=device == "cuda",
        multiprocessing_context="fork",
    )
    batches = iter(loader)
    return lambda: trainer.learn(next(batches).to(device, non_blocking=True)).item()


def elementwise(device: str) -> Step:
    """Only PyTorch's own kernels, so that every launch goes through the shared libcudart."""
    values = torch.randn(BATCH, WIDTH, device=device)

    def step() -> object:
        for _ in range(50):
            values.mul_(0.5).add_(1.0)
            if logs_loss.is_set():
                log_loss(values)
        return values.sum().item()

    return step


BUILDERS = {builder.__name__: builder for builder in (eager, graph, dataloader, elementwise)}
