"""The models, their contract and their registry. Importing this package loads no PyTorch."""

DEFAULT_MODEL = "live"
