"""Files of pretrained models, by Hugging Face id or from a folder."""

from collections.abc import Iterable
from pathlib import Path

from newsrank.core.errors import UserError

ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def default_model(languages: Iterable[str]) -> str:
    english = all(
        language.lower().replace("_", "-").split("-")[0] == "en" for language in languages
    )
    return ENGLISH_MODEL if english else MULTILINGUAL_MODEL


def unavailable(model: str, error: Exception) -> UserError:
    cause = str(error).strip().partition("\n")[0]
    return UserError(
        f"{model} can't be loaded ({cause}). Check the id and the network, or give a local folder."
    )


def model_file(model: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if Path(model).is_dir():
        if not (Path(model) / name).is_file():
            raise UserError(f"{model} has no {name}. Give the folder of a whole checkpoint.")
        return Path(model) / name
    if model.startswith((".", "/", "~")):
        raise UserError(f"There is no folder {model}. Check the path.")
    try:
        cached = try_to_load_from_cache(model, name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(model, name))
    except Exception as error:  # the hub's errors share no base class with those of its HTTP client
        raise unavailable(model, error) from error
