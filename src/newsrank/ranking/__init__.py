"""The live pool: what can be recommended at a moment, shortlists from it, and negatives for clicks-only logs."""
