"""A store, encoded once: a file with one record for each latent frame, mapped into memory and never loaded."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from filelock import FileLock
from torch import Tensor

from world_model.data import Store
from world_model.data.recording import stamps_of
from world_model.model.codec import Codec
from world_model.pad import CONTROLS, SIDEWAYS
from world_model.runtime.devices import mixed_precision
from world_model.training.batches.runs import Run, read_groups
from world_model.training.parallel import Ranks

GROUP_PIXELS = {"cuda": 2**24, "cpu": 2**20}


class LatentCache:
    """A record holds a latent frame, and the input and reward between it and the next one.

    Records form segments. With a frame-by-frame codec a segment is a clip. A codec that compresses time treats a first
    frame specially, so clips are cut into segments of `clip_length + 1` latent frames, each encoded on its own. The
    last one reaches back into its predecessor, so that it is as long as the rest.
    """

    def __init__(
        self, store: Store, codec: Codec, channels: int, clip_length: int, folder: Path, mirrored: bool = False
    ) -> None:
        self.mirrored = mirrored
        self.store, self.codec, self.stride = store, codec, codec.frames_per_latent
        self.segments = [
            Run(clip, max(0, min(start, info.length - span)), min(start + span, info.length))
            for clip, info in enumerate(store.clips)
            for span in [info.length if self.stride == 1 else self.stride * clip_length + 1]
            for start in range(0, info.length, span)
        ]
        self.lengths = np.array([self._latent_frames(run) for run in self.segments])
        self.firsts = self.lengths.cumsum() - self.lengths
        self.shape = (channels, *(side // codec.cell for side in store.frame_size))
        pad = (self.stride, len(CONTROLS))
        fields = [("latent", "f2", self.shape), ("actions", "f2", pad), ("known", "?", pad)]
        self.dtype = np.dtype([*fields, ("reward", "f4"), ("blind", "?")], align=True)
        self.path = folder / f"{self._fingerprint()}{'-mirrored' * mirrored}.latents"

    def encode(self, ranks: Ranks, report: Callable[[float], None]) -> None:
        """Appends the records that the file lacks. The ranks take the groups in turn, and the first one writes."""
        device = ranks.device
        height, width = self.store.frame_size
        capacity = max(1, GROUP_PIXELS["cuda" if device.type == "cuda" else "cpu"] // (height * width))
        groups = list(self._groups(capacity))
        ends = np.cumsum([0, *(sum(map(self._latent_frames, group)) for group in groups)]) * self.dtype.itemsize
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path.with_suffix(".lock")) if ranks.is_first else nullcontext()
        with lock, self.path.open("ab") as file:
            finished = int(np.searchsorted(ends, ranks.broadcast(file.tell()), side="right")) - 1
            if ranks.is_first:
                file.truncate(ends[finished])
            names = ("frames", "actions", "known", "rewards", "blind")
            mine = read_groups(self.store, groups[finished + ranks.rank :: ranks.size], names)
            for count in range(finished, len(groups), ranks.size):
                arrays = next(mine, None)
                for records in ranks.gather(b"" if arrays is None else self._records(arrays, device).tobytes()):
                    file.write(records)
                report(min(1, (count + ranks.size) / len(groups)))
        ranks.barrier()

    def open(self) -> None:
        self.records = np.memmap(self.path, self.dtype, "r")

    def _latent_frames(self, run: Run) -> int:
        return 1 + (run.stop - run.start - 1) // self.stride

    def _groups(self, capacity: int) -> Iterator[list[Run]]:
        """The runs to encode in each call of the codec."""
        if self.stride > 1:
            yield from ([segment] for segment in self.segments)
            return
        group, room = [], capacity
        for clip, start, stop in self.segments:
            while start < stop:
                taken = min(room, stop - start)
                group.append(Run(clip, start, start + taken))
                start, room = start + taken, room - taken
                if not room:
                    yield group
                    group, room = [], capacity
        if group:
            yield group

    @torch.no_grad()
    def _records(self, arrays: dict[str, Tensor], device: torch.device) -> np.ndarray:
        count = 1 + (len(arrays["frames"]) - 1) // self.stride
        if self.mirrored:
            arrays["frames"] = arrays["frames"].flip(2)
            arrays["actions"][:, SIDEWAYS] *= -1
        with mixed_precision(device):
            latents = self.codec.encode(arrays["frames"][None, : 1 + (count - 1) * self.stride].to(device))

        def by_latent(rows: Tensor) -> Tensor:
            padding = (0, 0) * (rows.ndim - 1) + (0, count * self.stride - len(rows))
            return F.pad(rows, padding).unflatten(0, (count, self.stride))

        records = np.zeros(count, self.dtype)
        records["latent"] = latents[0].transpose(0, 1).half().contiguous().cpu().numpy()
        records["actions"], records["known"] = by_latent(arrays["actions"]).numpy(), by_latent(arrays["known"]).numpy()
        records["reward"] = by_latent(arrays["rewards"]).sum(1).numpy()
        records["blind"] = by_latent(arrays["blind"]).all(1).numpy()
        return records

    def _fingerprint(self) -> str:
        # A clip that is mended gets a new file, under the same name in the same store.
        paths = [self.store.file(index) for index in range(len(self.store))]
        files = [(path.parts[-2:], stamps_of(path)) for path in paths]
        digest = hashlib.sha256(repr((files, self.store.clips, self.segments, self.dtype)).encode())
        for weight in self.codec.state_dict().values():
            digest.update(weight.flatten()[:1024].float().cpu().numpy().tobytes())
        return digest.hexdigest()[:16]
