"""Listed under `plugins`, this shortens the checkpoint interval, so that a short run saves many."""

from popinfer.runtime import checkpoint

checkpoint.INTERVAL = 0.05
