"""Time, ragged arrays, hashing, errors, atomic output and progress."""
