"""Joint against per-market training, and an English-trained multilingual model on Mandarin titles."""

from measure import DATA, row

import newsrank
from newsrank.data.markets import only_articles
from newsrank.text.hub import MULTILINGUAL_MODEL

both = newsrank.load(f"en={DATA / 'mind'}", f"da={DATA / 'ebnerd'}")
row("Trained on", "en", "da")
for market in None, "en", "da":
    markets = newsrank.train(both, "nrms", market=market, epochs=2).evaluate(both)["markets"]
    row(market or "both", markets["en"]["auc"], markets["da"]["auc"])

english, mandarin = (
    newsrank.load(DATA / "mind"),
    newsrank.load(DATA / "mind", xmind=[DATA / "xmind-cmn.tsv"]),
)
control = only_articles(english, ~mandarin.articles["missing"].to_numpy())
model = newsrank.train(english, "nrms", plm=MULTILINGUAL_MODEL, tune_layers=0, epochs=1, history=20)
for name, data in ("English, the same impressions", control), ("Mandarin", mandarin):
    result = model.evaluate(data)
    row(name, result["auc"], result["auc_error"], result["impressions"])
