"""Files of pretrained models, by Hugging Face id or from a folder."""

from collections.abc import Iterable
from pathlib import Path

from newsrank.core.errors import UserError

ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def default_language_model(languages: Iterable[str]) -> str:
    return ENGLISH_MODEL if all(map(_is_english, languages)) else MULTILINGUAL_MODEL


def _is_english(language: str) -> bool:
    """As "en", "en-GB" and "en_US" are."""
    without_region = language.replace("_", "-").partition("-")[0]
    return without_region.lower() == "en"


def model_file(model: str, name: str) -> Path:
    """The file `name` of a model's folder or id. It is downloaded only if it isn't cached."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if Path(model).is_dir():
        path = Path(model, name)
        if not path.is_file():
            raise UserError(f"{model} has no {name}. Give the folder of a whole checkpoint.")
        return path
    if model.startswith((".", "/", "~")):
        raise UserError(f"There is no folder {model}. Check the path.")
    try:
        cached = try_to_load_from_cache(model, name)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(model, name))
    except Exception as error:  # the hub's errors share no base class with those of its HTTP client
        raise load_error(model, error) from error


def load_error(model: str, cause: Exception) -> UserError:
    first_line = str(cause).strip().partition("\n")[0]
    return UserError(
        f"{model} can't be loaded ({first_line}). "
        "Check the id and the network, or give a local folder."
    )
