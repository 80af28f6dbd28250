"""A publisher's own exports: a table of articles and a table of events.

`load.load_tables` runs these steps:

1. `sources` turns each file or frame into batches of text, with a column per role. `files` tells
   the format; `delimited`, `json_objects`, `workbooks` and `frames` read one each; `columns` and
   `roles` say which column is which.
2. `article_rows` and `event_rows` check the text and parse it, with `cells` for single values,
   `time_spellings` and `times` for the times, and `matching` to find each event's article.
3. `exact` takes over once nothing is left to clean, as a server's export does from the start.
   With `visits`, it turns the events into reads, and into the lists that were shown.
4. `splits` divides the lists into train and test.

Every step tells `report` what it dropped or had to assume.
"""
