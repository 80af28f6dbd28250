"""Past-only counters per article, market and reader.

Replaying a log runs the same code as taking live events. Users of the signals need `state`,
`replay` and `columns`; the other modules are the compiled loops behind them. What counts as one
read, one list or an article's age is defined in `data/meanings.py`.
"""
