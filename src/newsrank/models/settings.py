"""Settings that several models share. Each is declared once; `--set`, TOML files, help and docs come from here."""

from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from newsrank.core.errors import UserError, unknown


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip(" '\"") for item in value.strip("[]() ").split(",") if item.strip()]
    return [value] if isinstance(value, int) else value


T = TypeVar("T")
Several = Annotated[tuple[T, ...], BeforeValidator(_as_list), Field(min_length=1)]
Count = Annotated[int, Field(ge=1, le=4096)]
Rate = Annotated[float, Field(ge=0, lt=1)]
FieldName = Literal["category", "subcategory", "title", "abstract", "entities"]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False
    )

    seed: int = Field(0, ge=0, lt=2**31)
    """Seeds all that is random."""
    history: int = Field(50, ge=1, le=1000)
    """How many of a reader's newest clicks the model reads."""
    refit: bool = False
    """End by learning from every labelled split, the newest days too. For production, not for evaluation."""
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
        for name in given.keys() - cls.model_fields.keys():
            raise unknown("setting of this model named", name, cls.model_fields)
        try:
            return cls(
                **{
                    name: None if value in ("none", "None") else value
                    for name, value in given.items()
                }
            )
        except ValidationError as error:
            first = error.errors()[0]
            problem = first["msg"].removeprefix("Value error, ")
            setting = (
                f"The setting {first['loc'][0]}={given.get(str(first['loc'][0]))}"
                if first["loc"]
                else "A setting"
            )
            raise UserError(f"{setting} is not valid: {problem}.") from None


class TextSettings(Settings):
    fields: Several[FieldName] = ("title",)
    """What the model reads of an article: category, subcategory, title, abstract, entities."""
    tokens: int = Field(30, ge=1, le=200)
    """Tokens kept of the text, but for the abstract."""
    abstract_tokens: int = Field(50, ge=1, le=300)
    """Tokens kept of the abstract."""


class EncoderChoice(Settings):
    plm: str | None = None
    """A Hugging Face encoder's id or folder. `auto` is MiniLM: English for English data, else multilingual."""
    layers: Count | None = None
    """Keep only the language model's first layers."""

    def language_model(self) -> str | None:
        return self.plm


class NeuralSettings(TextSettings):
    epochs: int = Field(6, ge=0)
    """The most passes over the training clicks."""
    max_steps: int | None = Field(None, ge=0)
    """Stop after this many updates."""
    batch_size: Count = 64
    """Clicks per update, over all processes."""
    group: int = Field(3, ge=1, le=64)
    """Up to this many clicks of one reader share a batch, and so one encoding of their history's articles."""
    negatives: int = Field(4, ge=1, le=100)
    """Unclicked articles set against each click."""
    learning_rate: float = Field(1e-3, gt=0)
    """Adam's step size."""
    dropout: Rate = 0.2
    """The share of inputs and states dropped in training."""
    patience: int = Field(4, ge=0)
    """Stop after this many checks on the last tenth of `train` with no gain; 0 keeps the last weights."""
    checks_per_epoch: int = Field(2, ge=1)
    """How often in an epoch to check for early stopping."""
    reuse_steps: int = Field(0, ge=0)
    """Reuse a history article's encoding, without gradient, for this many steps (as in SpeedyFeed). 0 is exact."""
    checkpoint_seconds: float = Field(60, ge=0)
    """How often to write a checkpoint."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Of training. `auto` is bf16 where the hardware has it and the model gains from it. Scoring is always fp32."""
    kernels: Literal["auto", "plain"] = "auto"
    """`plain` is plain PyTorch in place of the compiled CPU kernels: slower, with no compiling."""


class WordSettings(NeuralSettings):
    words: str = "subwords"
    """Word vectors: `subwords`, `glove`, `muse`, a text file, or files by language as `en=FILE,da=FILE`."""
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
        return cls.WITH_PLM | given if given.get("plm") else given


def with_defaults(base: type[T], **defaults: Any) -> type[T]:
    """A settings class like `base`, with other defaults."""
    changed: Any = type(base.__name__, (base,), {"__module__": base.__module__})
    for name, default in defaults.items():
        changed.model_fields[name].default = default
    changed.model_rebuild(force=True)
    return changed
