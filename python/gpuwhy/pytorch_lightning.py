"""For the package `pytorch_lightning`: `Trainer(callbacks=[GpuwhyCallback()])`."""

from pytorch_lightning import Callback

from gpuwhy._lightning import Hooks


class GpuwhyCallback(Hooks, Callback):
    """Announces optimizer steps, and the phases `train`, `eval` and `checkpoint`."""
