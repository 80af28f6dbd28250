"""A study's tables as text, which every output format shares."""

from newsrank.studies.records import RowResult, TableResult

Cells = dict[str, str]  # a row's text, by the column's heading
SMALLEST_P_SHOWN = 0.001


def cells(table: TableResult) -> list[Cells]:
    """Rows with the same keys, less the columns that are empty."""
    markets: dict[str, float] = {}
    for row in table["rows"]:
        markets |= row.get("markets", {})
    rows = [_cells_of(row, list(markets)) for row in table["rows"]]

    filled = {heading for row in rows for heading, text in row.items() if text}
    return [{heading: row[heading] for heading in row if heading in filled} for row in rows]


def _cells_of(row: RowResult, markets: list[str]) -> Cells:
    auc_by_market = row.get("markets", {})
    market_cells = {f"AUC, {market}": _metric(auc_by_market.get(market)) for market in markets}
    return {
        "Model": _name(row),
        "AUC": _auc(row),
        "MRR": _metric(row.get("mrr")),
        "nDCG@5": _metric(row.get("ndcg@5")),
        "nDCG@10": _metric(row.get("ndcg@10")),
        "AUC less the reference's": _difference(row),
        "p": _p_value(row.get("p_holm")),
        "t-test p": _p_value(row.get("t_test_p_holm")),
        **market_cells,
        "Published AUC": _metric(row["published"]),
        "Seeds": str(row["seeds"] or ""),
        "Protocol": row.get("protocol", ""),
    }


def _name(row: RowResult) -> str:
    note = row.get("note")
    return f"{row['label']} ({note})" if note else row["label"]


def _metric(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"


def _auc(row: RowResult) -> str:
    if not row["seeds"]:
        return "not run"
    if not row["auc_sd"]:
        return _metric(row["auc"])
    return f"{_metric(row['auc'])} ± {_metric(row['auc_sd'])}"


def _difference(row: RowResult) -> str:
    if not row["seeds"]:
        return ""
    if "difference" not in row:
        return "reference"
    return f"{row['difference']:+.3f} ({row['low']:+.3f}, {row['high']:+.3f})"


def _p_value(p: float | None) -> str:
    if p is None:
        return ""
    if p < SMALLEST_P_SHOWN:
        return f"<{SMALLEST_P_SHOWN}"
    return f"{p:.3f}"


def notes(table: TableResult) -> list[str]:
    """The lines that go under a table."""
    rows = table["rows"]
    labels_by_problem: dict[str, list[str]] = {}
    for row in rows:
        if row["problem"]:
            labels_by_problem.setdefault(row["problem"], []).append(row["label"])

    lines = []
    for problem, labels in labels_by_problem.items():
        if len(labels) == len(rows):
            lines.append(f"Not run: {problem}")
        else:
            lines.append(f"Not run ({', '.join(labels)}): {problem}")
    protocols = {row["protocol"] for row in rows if row["seeds"]}
    if len(protocols) > 1:
        lines.append(
            "Live rows use events from the evaluated period. "
            "Only static rows compare with the papers."
        )
    return lines
