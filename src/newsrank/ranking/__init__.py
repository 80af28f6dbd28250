"""The one pipeline that makes every list. Start reading at `pipeline.py`."""
