"""Tokenizers, word vectors and language models."""
