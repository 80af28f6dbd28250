"""The release's number. The package's metadata and every saved folder take it from here."""

VERSION = "0.1.0"
