"""What users hold: a trained model that loads, saves, evaluates, ranks, recommends and explains."""
