"""Joint against per-market training; an English-trained multilingual model on Mandarin titles."""

from measure import DATA, row

import newsrank
from newsrank.data.markets import only_articles
from newsrank.text.hub import MULTILINGUAL_MODEL


def joint_against_per_market():
    both = newsrank.load(f"en={DATA / 'mind'}", f"da={DATA / 'ebnerd'}")
    row("Trained on", "en", "da")
    for market in None, "en", "da":
        model = newsrank.train(both, "nrms", market=market, epochs=2)
        by_market = model.evaluate(both)["markets"]
        row(market or "both", by_market["en"]["auc"], by_market["da"]["auc"])


def transfer_to_mandarin():
    english = newsrank.load(DATA / "mind")
    mandarin = newsrank.load(DATA / "mind", xmind=[DATA / "xmind-cmn.tsv"])
    is_translated = ~mandarin.articles["missing"].to_numpy()
    control = only_articles(english, is_translated)
    model = newsrank.train(
        english, "nrms", plm=MULTILINGUAL_MODEL, tune_layers=0, epochs=1, history=20
    )
    for name, data in {"English, the same impressions": control, "Mandarin": mandarin}.items():
        result = model.evaluate(data)
        row(name, result["auc"], result["auc_error"], result["impressions"])


if __name__ == "__main__":
    joint_against_per_market()
    transfer_to_mandarin()
