"""What an encoder was trained to read before each text."""

import re
from pathlib import Path

from newsrank.text.hub import model_file

# Its authors advise this one for comparing texts of one kind, and for vectors used as features.
E5_PREFIX = "query: "

# Such as "multilingual-e5-base", but not "bert-e5" or the models that take instructions instead.
_E5_NAME = re.compile(r"^e5$|(?<![a-z0-9])e5[-_](small|base|large)(?!.*instruct)", re.IGNORECASE)
_HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)
_SAVED_FROM = re.compile(r'"_name_or_path":\s*"([^"]*)"')  # the loader reports damaged JSON


def expected_prefix(model: str) -> str:
    """Of an id or a folder. An e5's weights and config are BERT's or XLM-R's: only names tell."""
    return E5_PREFIX if any(_E5_NAME.search(name) for name in _names(model)) else ""


def _names(model: str) -> list[str]:
    """Its own, that of the model it was saved from, and the title of a folder's model card."""
    folder = Path(model).absolute()
    config = model_file(model, "config.json").read_text("utf-8", errors="replace")
    names = [folder.name, *_SAVED_FROM.findall(config)]
    if folder.parent.name == "snapshots":  # in the Hub's cache: models--OWNER--NAME/snapshots/HASH
        names.append(folder.parent.parent.name)
    card = folder / "README.md"
    if card.is_file():
        names += _HEADING.findall(card.read_text("utf-8", errors="replace"))[:1]
    return names
