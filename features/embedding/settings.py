"""Settings of the ``embedding`` family."""

from typing import Literal, get_args

from pydantic import Field, field_validator

from features.section import CommaSeparated, Section

View = Literal["crop", "frame"]
Pool = Literal["class", "inside", "border", "outside"]


class Pin(Section):
    """The weights that a model, revision and depth resolved to. It lets a store open without the model."""

    model: str
    revision: str
    depth: float
    weights: str
    """The commit on the Hugging Face Hub, or a hash of a local model."""
    width: int = Field(ge=1)
    """The number of dimensions of a token."""


_DEFAULT_PIN = Pin(
    model="facebook/dinov2-small",
    revision="",
    depth=0.67,
    weights="ed25f3a31f01632728cabb09d1542f84ab7b0056",
    width=384,
)


class Settings(Section):
    """Tokens of a pretrained network, averaged over regions of the image."""

    model: str = Field(_DEFAULT_PIN.model, min_length=1)
    """The name of a transformers or timm model on the Hugging Face Hub, a directory with `config.json` and
    safetensors weights, an `.onnx` file, or `encoder:NAME` for an installed plug-in."""
    revision: str = _DEFAULT_PIN.revision
    """A branch, tag or commit of a named model. If empty, the pinned commit is kept, or the latest is
    pinned."""
    depth: float = Field(_DEFAULT_PIN.depth, gt=0, le=1)
    """The fraction of the network's layers to run. The tokens come from the last layer that runs."""
    views: CommaSeparated[View] = Field(("crop",), min_length=1)
    """The network's inputs: a `crop` around the lesion, the whole `frame`, or both."""
    pools: CommaSeparated[Pool] = Field(("inside", "border"), min_length=1)
    """The outputs: the `class` token, and the mean patch token `inside` the mask, along its `border` or
    `outside` it."""
    orientations: int = Field(1, ge=1, le=8)
    """The number of flipped and rotated copies of each view to average. Time grows in proportion."""
    resolution: int = Field(224, ge=28, le=1036)
    """Each view is resampled to a square with this side, in pixels."""
    precision: Literal["float32", "bfloat16", "int8"] = "float32"
    """`bfloat16` is faster on processors that support it, and much slower on others. `int8` is faster than
    `float32` but less precise, and is available for DINOv2 on the CPU."""
    pin: Pin = _DEFAULT_PIN
    """Set automatically when the model is downloaded. Do not set it manually."""

    @field_validator("views", "pools")
    @classmethod
    def _sort_canonically(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        """Make the columns and the fingerprint independent of the order and repetition of names."""
        return tuple(name for name in get_args(View) + get_args(Pool) if name in names)
