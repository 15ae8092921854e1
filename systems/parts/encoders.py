"""Frozen audio encoders from transformers: waveform models, spectrogram transformers, Whisper."""

import json
import math
from pathlib import Path

import torch
import torchaudio
from safetensors import safe_open
from torch import Tensor

from bench import BenchError, keep_freed_memory, tile

PIECE_SECONDS = 15  # attention is quadratic, so longer clips are encoded piece by piece
_AST = "audio-spectrogram-transformer"
_WAVEFORM_MODELS = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "unispeech-sat")
_MAY_BE_MISSING = ("masked_spec_embed",)  # only used for masking while pretraining


class Encoder:
    """The hidden states after `layer` transformer layers (None: all); later ones are not built."""

    def __init__(self, folder: Path, layer: int | None, device: torch.device) -> None:
        from transformers import AutoConfig, AutoFeatureExtractor, AutoModel, logging

        self.family = json.loads((folder / "config.json").read_bytes()).get("model_type")
        if self.family not in (known := (*_WAVEFORM_MODELS, _AST, "whisper")):
            raise BenchError(f"{folder} is a {self.family} model. Supported: {', '.join(known)}.")
        if not (folder / "preprocessor_config.json").is_file():
            raise BenchError(f"{folder} lacks preprocessor_config.json. Get the whole model.")
        self.config, self.device = AutoConfig.from_pretrained(folder), device
        depth = self.config.num_hidden_layers
        self.layer = depth if layer is None else layer
        if self.layer > depth:
            raise BenchError(f"The encoder in {folder} has {depth} layers, so no layer {layer}.")
        self.config.num_hidden_layers = min(self.layer + 1, depth)  # the last has a norm after it
        logging.set_verbosity_error()  # it would list every layer that is left out
        logging.disable_progress_bar()
        model, report = AutoModel.from_pretrained(
            folder, config=self.config, output_loading_info=True, dtype=torch.float32
        )
        if missing := [k for k in report["missing_keys"] if not k.endswith(_MAY_BE_MISSING)]:
            raise BenchError(f"The weights in {folder} lack {missing[0]}. Get the model again.")
        self.model = (model.get_encoder() if self.family == "whisper" else model).to(device).eval()
        self.extractor = AutoFeatureExtractor.from_pretrained(folder)
        self.rate = self.extractor.sampling_rate
        keep_freed_memory()

    @torch.no_grad()
    def frames(self, waveforms: Tensor, rate: int) -> Tensor:
        """(clips, samples) to (clips, frames, rows, dims). Only patch models have several rows."""
        waveforms = torchaudio.functional.resample(waveforms, rate, self.rate)
        waveforms = tile(waveforms.T, max(waveforms.shape[1], self.rate // 2)).T
        longest = self.config.max_length / 100 if self.family == _AST else PIECE_SECONDS
        pieces = waveforms.tensor_split(math.ceil(waveforms.shape[1] / self.rate / longest), dim=1)
        return torch.cat([self.piece(piece) for piece in pieces], dim=1)

    def piece(self, waveforms: Tensor) -> Tensor:
        batch = list(waveforms.cpu().numpy())
        inputs = self.extractor(batch, sampling_rate=self.rate, return_tensors="pt")
        features = inputs[self.extractor.model_input_names[0]].to(self.device)
        states = self.model(features, output_hidden_states=True).hidden_states[self.layer]
        seconds = waveforms.shape[1] / self.rate
        if self.family == _AST:  # two class tokens, then the patches, row by row
            rows, _ = self.model.embeddings.get_shape(self.config)
            patches = states[:, 2:].unflatten(1, (rows, -1)).transpose(1, 2)
            return patches[:, : math.ceil(100 * seconds / self.config.time_stride)]
        heard = math.ceil(50 * seconds) if self.family == "whisper" else None  # the rest is padding
        return states[:, :heard, None]


def parameter_count(folder: Path) -> int:
    """From the files' headers, without loading the model."""
    count = 0
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            count += sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
    return count
