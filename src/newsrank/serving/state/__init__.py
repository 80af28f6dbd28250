"""A worker's view of the store: articles, readers and loaded models."""
