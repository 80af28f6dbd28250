"""A study's tables as text, which every output format shares."""

from typing import Any

from newsrank.evaluation.metrics import METRICS

HEADINGS = dict(zip(METRICS, ("AUC", "MRR", "nDCG@5", "nDCG@10"), strict=True))


def _chance(p: float | None) -> str:
    return "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def cells(table: dict[str, Any]) -> list[dict[str, str]]:
    """Rows with the same keys, less the columns that are empty."""
    rows = []
    for row in table["rows"]:
        text = {"Model": row["label"] + (f" ({row['note']})" if row.get("note") else "")}
        for metric, heading in HEADINGS.items():
            spread = row.get(f"{metric}_sd") if metric == "auc" else None
            text[heading] = (
                (f"{row[metric]:.4f}" + (f" ± {spread:.4f}" if spread else ""))
                if row["seeds"]
                else "not run"
                if metric == "auc"
                else ""
            )
        tested = "difference" in row
        text["AUC less the reference's"] = (
            "{difference:+.3f} ({low:+.3f}, {high:+.3f})".format(**row)
            if tested
            else "reference"
            if row["seeds"]
            else ""
        )
        text |= {"p": _chance(row.get("p_holm")), "t-test p": _chance(row.get("t_test_p_holm"))}
        text |= {f"AUC, {market}": f"{auc:.4f}" for market, auc in row.get("markets", {}).items()}
        text["Published AUC"] = f"{row['published']:.4f}" if row["published"] else ""
        rows.append(text | {"Seeds": str(row["seeds"] or ""), "Protocol": row.get("protocol", "")})
    names = dict.fromkeys(
        name
        for row in sorted(rows, key=len, reverse=True)
        for name in row
        if any(x.get(name) for x in rows)
    )
    return [{name: row.get(name, "") for name in names} for row in rows]


def notes(table: dict[str, Any]) -> list[str]:
    causes: dict[str, list[str]] = {}
    for row in table["rows"]:
        if row["problem"]:
            causes.setdefault(row["problem"], []).append(row["label"])
    everything = len(table["rows"])
    lines = [
        f"Not run{'' if len(labels) == everything else ' (' + ', '.join(labels) + ')'}: {cause}"
        for cause, labels in causes.items()
    ]
    if len({row["protocol"] for row in table["rows"] if row["seeds"]}) > 1:
        lines.append(
            "Live rows use events from the evaluated period. Only static rows compare with the papers."
        )
    return lines
