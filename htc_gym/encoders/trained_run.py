"""`run:RUN`: the base model that another run trained, frozen."""

from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces

from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import Documents, Split
from htc_gym.encoders.base import Encoder, Features, in_parts
from htc_gym.encoders.networks.base import load_weights
from htc_gym.encoders.registry import is_user_encoder, make_encoder, with_model_folder
from htc_gym.runs.folder import read_run
from htc_gym.runs.store import State
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.arrays import Backend, chunks
from htc_gym.utils.devices import resolve_device, seeded
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import track
from htc_gym.utils.validation import Settings, validate

_BATCH = 512


class RunEncoder(Encoder):
    """Gives the base model's embedding at unit length. Its state is a copy, so the other run may be deleted."""

    class Options(Settings):
        model: str
        model_folder: str | None = None  # Of that run's own pretrained model, if it has moved

    cached = True

    def fit(self, train: Split) -> Features:
        run = read_run(Path(self.options.model))
        weights = run.agent["agent"].get("weights", {})
        base = {name.removeprefix("base."): array for name, array in weights.items() if name.startswith("base.")}
        if not base:
            raise InputError(
                f"{self.options.model} trained no network that reads documents. Use its encoder, {run.config.encoder}"
            )
        config = run.config.model_dump(mode="json")
        self.set_state({"config": config, "edges": run.taxonomy.edges, "encoder": run.encoder, "weights": base})
        return in_parts(self.transform, train.documents, "embedding")

    @torch.no_grad()
    def transform(self, documents: Documents) -> Features:
        embeddings = np.zeros((len(documents), self._network.size), np.float32)
        for rows in track(chunks(np.arange(len(documents)), _BATCH), "embedding"):
            read = self._inner.reader(self._inner.transform(documents.take(rows)), self._backend)
            observations = read(self._backend.arange(len(rows)))
            embedding = self._network(observations).embedding
            embeddings[rows] = torch.nn.functional.normalize(embedding).clamp(-1, 1).cpu().numpy()
        return embeddings

    def spaces(self) -> dict[str, spaces.Box]:
        return {"document": spaces.Box(-1, 1, (self._network.size,), np.float32)}

    def get_state(self) -> State:
        return self._state

    def set_state(self, state: State) -> None:
        config = validate(TrainConfig, state["config"] | {"device": self.device}, stored=True)
        if is_user_encoder(config.encoder):
            raise InputError(f"run:RUN imports no code, but that run has the encoder {config.encoder}")
        if self.options.model_folder:
            config = with_model_folder(config, Path(self.options.model_folder))
        self._state = state
        self._backend = Backend(resolve_device(self.device))
        self._inner = make_encoder(config, Taxonomy(state["edges"]))
        self._inner.set_state(state["encoder"])
        with seeded(0, torch.device("cpu")):
            self._network = self._inner.network(config)
        load_weights(self._network, state["weights"])
        self._network.to(self._backend.device).eval()
