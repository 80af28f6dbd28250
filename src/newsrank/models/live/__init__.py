"""`live`: boosted trees over content matches and over what is being read right now."""
