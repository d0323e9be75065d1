"""Laying out a checkpoint or an adapter as fastllm expects it, and leaving the original alone."""

import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
from safetensors import SafetensorError, safe_open

from appliance.core.errors import BadModelError
from appliance.engines.fastllm.shape import Shape

_AGAIN = "Import it again from a good copy."
_FACTOR = re.compile(r"base_model\.model\.(.+)\.lora_[AB]\.weight")
_BEYOND_LORA = ("use_dora", "rank_pattern", "alpha_pattern", "fan_in_fan_out")


class _LoraSizes(msgspec.Struct):
    r: Annotated[int, msgspec.Meta(ge=1, le=2**16)]
    lora_alpha: float
    use_rslora: bool = False


class Lora:
    """An adapter that PEFT has saved."""

    def __init__(self, weights: Path) -> None:
        self.weights = weights
        config, shapes = _read_json(weights.with_name("adapter_config.json")), _shapes_in(weights)
        factors = {name: _FACTOR.fullmatch(name) for name in shapes}
        extras = [key for key in _BEYOND_LORA if config.get(key)]
        if extras := extras + [name for name, factor in factors.items() if not factor]:
            raise BadModelError(
                f"The adapter has {extras[0]:.200}, and fastllm merges only plain LoRA. Merge it "
                "into its model with PEFT, and import the result."
            )
        try:
            sizes = msgspec.convert(config, _LoraSizes)
        except msgspec.ValidationError as error:
            raise BadModelError(f"adapter_config.json is damaged: {error}. {_AGAIN}") from None
        self.strength: float = sizes.lora_alpha / sizes.r ** (0.5 if sizes.use_rslora else 1)
        # The shape of each weight that it changes.
        self.changes: dict[str, list[int]] = {}
        for module in {factor[1] for factor in factors.values() if factor}:
            match [shapes.get(f"base_model.model.{module}.lora_{it}.weight") for it in "BA"]:
                case [[rows, rank], [same_rank, columns]] if rank == same_rank:
                    self.changes[f"{module}.weight"] = [rows, columns]
                case _:
                    raise BadModelError(f"The adapter's {module:.200} is incomplete. {_AGAIN}")


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self._config = _read_json(folder / "config.json")
        self.shape = Shape.of(self._config, "config.json")
        self.shards = sorted(folder.absolute().glob("[!.]*.safetensors"))
        if not self.shards:
            raise BadModelError(f"The checkpoint has no .safetensors file. {_AGAIN}")

    def lay_out(self, target: Path, end_token: int) -> None:
        homes = {name: shard.name for shard in self.shards for name in _shapes_in(shard)}
        for shard in self.shards:
            (target / shard.name).symlink_to(shard)
        _write_json(target / "model.safetensors.index.json", {"weight_map": homes})
        # fastllm reads the rotary settings only under their older names, and it takes exactly
        # one end token for granted.
        config = self._config | {"eos_token_id": end_token}
        if isinstance(rope := config.get("rope_scaling") or config.get("rope_parameters"), dict):
            if "rope_theta" in rope:
                config["rope_theta"] = rope["rope_theta"]
            config["rope_scaling"] = {"type": rope.get("rope_type", "default")} | rope
        _write_json(target / "config.json", config)

    def lay_out_adapter(self, lora: Lora, scale: float, target: Path) -> None:
        """fastllm compares no shapes, and knows no strength but lora_alpha / r."""
        shapes = {name: it for shard in self.shards for name, it in _shapes_in(shard).items()}
        if misfits := sorted(name for name, it in lora.changes.items() if shapes.get(name) != it):
            raise BadModelError(
                f"The adapter does not fit the model's {misfits[0]:.200}. Use one that was "
                "trained on the same base model.",
                param="model",
            )
        (target / "adapter_model.safetensors").symlink_to(lora.weights.absolute())
        _write_json(target / "adapter_config.json", {"lora_alpha": scale * lora.strength, "r": 1})


def _shapes_in(shard: Path) -> dict[str, list[int]]:
    """Opening proves the file whole. fastllm would load one that is cut short, without a word."""
    try:
        with safe_open(shard, "numpy") as file:
            names = file.keys()
            return {name: file.get_slice(name).get_shape() for name in names}
    except (SafetensorError, OSError):
        raise BadModelError(f"{shard.name} is truncated, damaged or missing. {_AGAIN}") from None


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=dict[str, Any])
    except (OSError, ValueError, msgspec.DecodeError, RecursionError):
        raise BadModelError(f"{path.name} is damaged or missing. {_AGAIN}") from None


def _write_json(path: Path, value: object) -> None:
    path.write_bytes(msgspec.json.encode(value))
