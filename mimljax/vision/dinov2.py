"""The DINOv2 vision transformer (Oquab et al., 2023), run in JAX from its published weights."""

import functools
import json
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, UInt8

from mimljax.storage import StrPath

HUB_NAME = "facebook/dinov2-small"
HUB_REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
"""Saved detectors were learned on the features of these weights, so they must not change."""
_FILES = ("config.json", "model.safetensors")
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
_EPSILON = 1e-6
_CURE = (
    "Give a folder that holds its config.json and model.safetensors with --weights, or use "
    "--features classic, which needs no download."
)

Layer = dict[str, Any]


class Network(NamedTuple):
    patches: Layer
    positions: Float[np.ndarray, "tokens width"]
    """The first row includes the class token."""
    blocks: dict[str, Layer]
    """Stacked along a leading axis."""
    norm: Layer


class Encoding(NamedTuple):
    summary: Float[Array, " width"]
    """The class token."""
    tokens: Float[Array, "patches width"]
    attention: Float[Array, "heads patches"]
    """The class token's attention to each patch, in the last block."""


def find_files(folder: StrPath | None) -> list[Path]:
    """The two files, from a folder or else from the Hugging Face hub or its cache."""
    if folder is not None:
        files = [Path(folder) / name for name in _FILES]
        missing = [file for file in files if not file.is_file()]
        if missing:
            raise ValueError(f"{missing[0]}: there is no such file for {HUB_NAME}. {_CURE}")
        return files
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = [try_to_load_from_cache(HUB_NAME, name, revision=HUB_REVISION) for name in _FILES]
        download = functools.partial(hf_hub_download, HUB_NAME, revision=HUB_REVISION)
        return [
            Path(path if isinstance(path, str) else download(name))
            for path, name in zip(cached, _FILES, strict=True)
        ]
    except Exception as error:  # Each HTTP library that the hub has used has errors of its own.
        reason = type(error).__name__
        raise ValueError(f"{HUB_NAME} could not be downloaded ({reason}). {_CURE}") from error


def _bicubic(source: int, target: int) -> np.ndarray:
    """Resampling weights, with the a = -0.75 that the network was trained with."""
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    x = np.abs(taps - centres[:, None])
    a = -0.75
    cubic = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))
    weights = np.zeros((target, source))
    np.add.at(weights, (np.arange(target)[:, None], taps.clip(0, source - 1)), cubic)
    return weights


def _arrange(config: dict[str, Any], stored: dict[str, np.ndarray], grid: int) -> Network:
    def layer(name: str) -> Layer:
        return {"weight": stored[f"{name}.weight"].T, "bias": stored[f"{name}.bias"]}

    def block(at: str) -> dict[str, Layer]:
        def scaled(name: str, scale: str) -> Layer:
            factor = stored[f"{at}.{scale}.lambda1"]
            return {key: part * factor for key, part in layer(f"{at}.{name}").items()}

        parts = [layer(f"{at}.attention.attention.{name}") for name in ("query", "key", "value")]
        by_head = jax.tree.map(
            lambda *three: np.stack(three, -2).reshape(
                *three[0].shape[:-1], 3, config["num_attention_heads"], -1
            ),
            *parts,
        )
        return {
            "norm1": layer(f"{at}.norm1"),
            "attend": by_head,
            "merge": scaled("attention.output.dense", "layer_scale1"),
            "norm2": layer(f"{at}.norm2"),
            "expand": layer(f"{at}.mlp.fc1"),
            "contract": scaled("mlp.fc2", "layer_scale2"),
        }

    learned = stored["embeddings.position_embeddings"][0]
    side = round((len(learned) - 1) ** 0.5)
    resample = _bicubic(side, grid)
    square = learned[1:].reshape(side, side, -1)
    resized = np.einsum("ay,bx,yxw->abw", resample, resample, square, optimize=True)
    first = learned[:1] + stored["embeddings.cls_token"][0]
    blocks = [block(f"encoder.layer.{number}") for number in range(config["num_hidden_layers"])]
    return Network(
        layer("embeddings.patch_embeddings.projection"),
        np.concatenate([first, resized.reshape(grid * grid, -1)]),
        jax.tree.map(lambda *parts: np.stack(parts), *blocks),
        layer("layernorm"),
    )


def load(files: list[Path], grid: int) -> Network:
    """The network, for square pictures of `grid` patches a side."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        config = json.loads(files[0].read_text("utf-8"))
        if config["model_type"] != "dinov2" or config["use_swiglu_ffn"]:
            raise ValueError("it is another architecture")
        network = _arrange(config, load_file(files[1]), grid)
    except (KeyError, SafetensorError, TypeError, ValueError) as error:
        raise ValueError(f"{files[1]}: this is not {HUB_NAME} ({error}). {_CURE}") from None
    on_device: Network = jax.device_put(jax.tree.map(lambda part: part.astype(np.float32), network))
    return on_device


def picture_side(network: Network) -> int:
    return round((len(network.positions) - 1) ** 0.5) * len(network.patches["weight"])


def _dense(layer: Layer, x: Array) -> Array:
    return jnp.tensordot(x, layer["weight"], 1, precision="highest") + layer["bias"][None]


def _normalise(layer: Layer, x: Array) -> Array:
    centred = x - x.mean(1, keepdims=True)
    scale = lax.rsqrt((centred**2).mean(1, keepdims=True) + _EPSILON)
    return centred * scale * layer["weight"][None] + layer["bias"][None]


def _block(x: Array, block: dict[str, Layer]) -> tuple[Array, Array]:
    query, key, value = _dense(block["attend"], _normalise(block["norm1"], x)).transpose(1, 2, 0, 3)
    scores = jnp.einsum("hqd,hkd->hqk", query * query.shape[2] ** -0.5, key, precision="highest")
    attention = jax.nn.softmax(scores)
    mixed = jnp.einsum("hqk,hkd->qhd", attention, value, precision="highest")
    x += _dense(block["merge"], mixed.reshape(x.shape))
    hidden = _dense(block["expand"], _normalise(block["norm2"], x))
    gelu = hidden * (1 + lax.erf(hidden * 0.5**0.5)) / 2
    return x + _dense(block["contract"], gelu), attention[:, 0, 1:]


@jax.jit
def encode(network: Network, pixels: UInt8[Array, "side side 3"]) -> Encoding:
    weight = network.patches["weight"]
    patch = len(weight)
    grid = len(pixels) // len(weight)
    colours = pixels.astype(jnp.float32) / 255 - _IMAGENET_MEAN[None, None]
    squares = (colours / _IMAGENET_DEVIATION[None, None]).reshape(grid, patch, grid, patch, 3)
    rows = squares.transpose(0, 2, 3, 1, 4).reshape(
        grid * grid, -1
    )  # The weight is [x, y, colour].
    x = _dense(network.patches | {"weight": weight.reshape(rows.shape[1], -1)}, rows)
    x, attention = lax.scan(
        _block, jnp.pad(x, ((1, 0), (0, 0))) + network.positions, network.blocks
    )
    x = _normalise(network.norm, x)
    return Encoding(x[0], x[1:], attention[-1])
