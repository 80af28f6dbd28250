"""Settings that several models share.

Each is declared once: `--set`, TOML files and `newsrank models NAME` all come from here.
"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from newsrank.core.errors import UserError, unknown


def _as_list(value: object) -> object:
    """The command line gives a list as "a,b", "[a, b]" or a lone number."""
    if isinstance(value, str):
        items = value.strip("[]() ").split(",")
        return [item.strip(" '\"") for item in items if item.strip()]
    if isinstance(value, int):
        return [value]
    return value


T = TypeVar("T")
Several = Annotated[tuple[T, ...], BeforeValidator(_as_list), Field(min_length=1)]
Count = Annotated[int, Field(ge=1, le=4096)]
Rate = Annotated[float, Field(ge=0, lt=1)]
FieldName = Literal["category", "subcategory", "title", "abstract", "entities"]


class Settings(BaseModel):
    """What every model can be told. The string under a field is its help.

    Example:
        >>> class MySettings(Settings):
        ...     smoothing: float = 1.0
        ...     '''What is added to each count.'''
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False
    )

    SEARCH_SPACE: ClassVar[dict[str, str]] = {"history": "10:200"}  # what `tune` tries by default

    seed: int = Field(0, ge=0, lt=2**31)
    """Seeds all that is random."""
    history: int = Field(50, ge=1, le=1000)
    """How many of a reader's newest clicks the model reads."""
    refit: bool = False
    """End by learning from every labelled split, the newest days too. For production only."""
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    """`auto` is CUDA where there is one, else the CPU."""
    memory_gb: float = Field(2, gt=0)
    """Article states past this size are kept on disk."""

    def language_model(self) -> str | None:
        """The language model that these settings ask for: an id, a folder, "auto" or None."""
        return None

    @classmethod
    def knows(cls, name: str, given: dict[str, Any]) -> bool:
        """Whether `parse` would take this setting beside those given."""
        return name in cls.model_fields

    @classmethod
    def parse(cls, given: dict[str, Any]) -> Self:
        """Checks what a user gave, and fills in the defaults.

        Args:
            given: Values by name. They may be spelt as on the command line.

        Raises:
            UserError: A name is unknown, or a value is not valid.
        """
        for name in given:
            if name not in cls.model_fields:
                raise unknown("setting of this model named", name, cls.model_fields)
        values = {name: _none_if_spelt(value) for name, value in given.items()}
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UserError(_first_problem(error, given)) from None


def _none_if_spelt(value: object) -> object:
    return None if value in ("none", "None") else value


def _first_problem(error: ValidationError, given: Mapping[str, object]) -> str:
    first = error.errors()[0]
    problem = first["msg"].removeprefix("Value error, ")
    if not first["loc"]:
        return f"A setting is not valid: {problem}."
    name = str(first["loc"][0])
    return f"The setting {name}={given.get(name)} is not valid: {problem}."


class TextSettings(Settings):
    """For models that read an article's text."""

    fields: Several[FieldName] = ("title",)
    """What the model reads of an article: category, subcategory, title, abstract, entities."""
    tokens: int = Field(30, ge=1, le=200)
    """Tokens kept of the text, but for the abstract."""
    abstract_tokens: int = Field(50, ge=1, le=300)
    """Tokens kept of the abstract."""


class EncoderChoice(Settings):
    """For models that can use a pretrained language model."""

    plm: str | None = None
    """A Hugging Face encoder's id or folder. `auto` is English or multilingual MiniLM."""
    layers: Count | None = None
    """Keep only the language model's first layers."""
    # At its default it is left out of dumps, so runs and checkpoints from before it still match.
    plm_prefix: str | None = Field("auto", exclude_if=lambda prefix: prefix == "auto")
    """What the language model reads before each text. `auto` is `query:` for e5, else `none`."""

    def language_model(self) -> str | None:
        return self.plm


class NeuralSettings(TextSettings):
    """For models that the training loop trains, by gradient descent."""

    SEARCH_SPACE: ClassVar[dict[str, str]] = {
        "learning_rate": "1e-4:5e-3",
        "dropout": "0.0:0.4",
        "negatives": "1:8",
        **Settings.SEARCH_SPACE,
    }

    epochs: int = Field(6, ge=0)
    """The most passes over the training clicks."""
    max_steps: int | None = Field(None, ge=0)
    """Stop after this many updates."""
    batch_size: Count = 64
    """Clicks per update, over all processes."""
    group: int = Field(3, ge=1, le=64)
    """Up to this many clicks of one reader share a batch, and so one encoding of their history."""
    negatives: int = Field(4, ge=1, le=100)
    """Unclicked articles set against each click."""
    learning_rate: float = Field(1e-3, gt=0)
    """Adam's step size."""
    dropout: Rate = 0.2
    """The share of inputs and states dropped in training."""
    patience: int = Field(4, ge=0)
    """Stop after this many checks on the end of `train` with no gain; 0 keeps the last weights."""
    checks_per_epoch: int = Field(2, ge=1)
    """How often in an epoch to check for early stopping."""
    reuse_steps: int = Field(0, ge=0)
    """Reuse a history article's encoding, without gradient, for this many steps. 0 is exact."""
    checkpoint_seconds: float = Field(60, ge=0)
    """How often to write a checkpoint."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Of training. `auto` is bf16 where the hardware and the model gain by it. Scoring is fp32."""
    kernels: Literal["auto", "plain"] = "auto"
    """`plain` is plain PyTorch in place of the compiled CPU kernels: slower, with no compiling."""


class WordSettings(NeuralSettings):
    """For models that start from pretrained word vectors."""

    words: str = "subwords"
    """Word vectors: `subwords`, `glove`, `muse`, a text file, or by language `en=FILE,da=FILE`."""
    vocabulary: int = Field(400_000, ge=1)
    """How many words to keep from the top of each vector file."""


class PlmSettings(EncoderChoice, WordSettings):
    """For models in which a language model can take the place of word vectors."""

    WITH_PLM: ClassVar[dict[str, Any]] = {}  # defaults that differ when `plm` is set

    tune_layers: int = Field(2, ge=0)
    """How many of the language model's last layers are tuned; 0 freezes it."""
    plm_learning_rate: float = Field(2e-5, gt=0)
    """Adam's step size for those layers."""
    plm_dropout: Rate = 0
    """Dropout inside those layers."""

    @model_validator(mode="before")
    @classmethod
    def _defaults_with_plm(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("plm"):
            return cls.WITH_PLM | given
        return given


def with_defaults(base: type[Settings], defaults: Mapping[str, object]) -> type[Settings]:
    """A settings class like `base`, with other defaults."""
    changed: type[Settings] = type(base.__name__, (base,), {"__module__": base.__module__})
    for name, default in defaults.items():
        if name not in changed.model_fields:
            raise unknown(f"setting of {base.__name__} named", name, changed.model_fields)
        changed.model_fields[name].default = default
    changed.model_rebuild(force=True)
    return changed
