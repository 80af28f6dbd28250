"""Articles, events and impressions, and one reader per format."""
