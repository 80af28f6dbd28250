"""The editors' console: pages rendered on the server, with no scripts and no outside assets."""
