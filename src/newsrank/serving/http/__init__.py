"""Routes, schemas, keys and limits."""
