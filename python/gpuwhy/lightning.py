"""For the package `lightning`: `Trainer(callbacks=[GpuwhyCallback()])`."""

from lightning.pytorch import Callback

from gpuwhy._lightning import Hooks


class GpuwhyCallback(Hooks, Callback):
    """Announces optimizer steps, and the phases `train`, `eval` and `checkpoint`."""
