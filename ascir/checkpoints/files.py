"""Finds the files of weights in a folder, and reads the tensors in them."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import safetensors
import torch

from ascir.checkpoints.sources import read_settings
from ascir.errors import AscirError, failing_as, first_line, listed

_INDEX = ".index.json"
TRANSFORMERS_FILES = (
    *("model.safetensors", f"model.safetensors{_INDEX}"),
    *("pytorch_model.bin", f"pytorch_model.bin{_INDEX}"),
)
DIFFUSERS_FILES = (
    *(f"diffusion_pytorch_model.safetensors{_INDEX}", "diffusion_pytorch_model.safetensors"),
    *(f"diffusion_pytorch_model.bin{_INDEX}", "diffusion_pytorch_model.bin"),
)
"""Each library takes the first of its names that a folder has."""
DTYPE_NAMES = {
    torch.float64: "F64", torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16",
    torch.int64: "I64", torch.int32: "I32", torch.int16: "I16", torch.int8: "I8",
    torch.uint8: "U8", torch.bool: "BOOL",
    torch.float8_e4m3fn: "F8_E4M3", torch.float8_e8m0fnu: "F8_E8M0",
}  # fmt: skip
"""What safetensors calls each dtype."""


def shards_of(path: Path) -> list[Path]:
    """Return the files that an index lists, or else the file itself."""
    if not path.name.endswith(_INDEX):
        return [path]
    places = read_settings(path).get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(x, str) for x in places.values()):
        raise AscirError(f"{path} is damaged: its weight_map does not name files")
    return [path.parent / name for name in sorted(set(places.values()))]


def first_of(folder: Path, names: Iterable[str]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def plain_files(path: Path) -> list[Path]:
    """Return the files of a checkpoint of no library: a file, an index, or a folder of either."""
    if not path.is_dir():
        return shards_of(path)
    if first := first_of(path, TRANSFORMERS_FILES[:2]):
        return shards_of(first)
    indices = sorted(path.glob(f"[!.]*.safetensors{_INDEX}"))
    if len(indices) > 1:
        raise AscirError(f"{path} holds {listed(x.name for x in indices)}; give one of them")
    if not (files := shards_of(indices[0]) if indices else [*path.glob("[!.]*.safetensors")]):
        raise AscirError(f"{path} holds no .safetensors file")
    return sorted(files)


class StoredTensors(Mapping[str, torch.Tensor]):
    """The tensors of safetensors files. Each maps its file anew, so its pages go when it does."""

    def __init__(
        self, paths: Iterable[Path], others: Mapping[str, torch.Tensor] | None = None
    ) -> None:
        """Index the files. `others` are served with their tensors, as if they were in a file."""
        self._paths: dict[str, Path] = {}
        self._others = others or {}
        for path in paths:
            try:
                with safetensors.safe_open(path, "pt") as file:
                    names = file.keys()
            except FileNotFoundError:
                raise AscirError(f"{path} is missing") from None
            except safetensors.SafetensorError as error:
                raise AscirError(f"{path} is no safetensors file: {first_line(error)}") from None
            if twice := self._paths.keys() & names:
                raise AscirError(f"'{min(twice)}' is in both {self._paths[min(twice)]} and {path}")
            self._paths |= dict.fromkeys(names, path)

    def __getitem__(self, name: str) -> torch.Tensor:
        if name in self._others:
            return self._others[name]
        with safetensors.safe_open(self._paths[name], "pt") as file:
            tensor: torch.Tensor = file.get_tensor(name)
        return tensor

    def path_of(self, name: str) -> Path:
        return self._paths[name]

    def __contains__(self, name: object) -> bool:
        return name in self._paths or name in self._others

    def __iter__(self) -> Iterator[str]:
        return iter({**self._paths, **self._others})

    def __len__(self) -> int:
        return len(self._paths.keys() | self._others.keys())


def tensors_of(path: Path) -> dict[str, torch.Tensor]:
    """Read all of a small file, in the format of safetensors or of `torch.save`."""
    if path.suffix == ".safetensors":
        return dict(StoredTensors([path]))
    with failing_as(f"cannot read {path}"):
        return dict(torch.load(path, map_location="cpu", weights_only=True))


def integer_tensors(path: Path) -> list[str]:
    """Return the names of the file's tensors that hold no floats, without reading any element."""
    if path.suffix != ".safetensors":
        state = torch.load(path, map_location="meta", weights_only=True)
        return [name for name, x in state.items() if not (x.is_floating_point() or x.is_complex())]
    with safetensors.safe_open(path, "pt") as file:
        names = file.keys()
        return [x for x in names if file.get_slice(x).get_dtype().startswith(("I", "U", "BOOL"))]
