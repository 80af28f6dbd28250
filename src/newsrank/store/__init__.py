"""The server's database and its migrations."""
