"""The HTTP API, editorial rules, flights and the console."""
