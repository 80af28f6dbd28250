"""What users see of datasets, models, studies and servers, as JSON values.

A release and the present code both run this file, so it uses only documented interfaces.
"""

from dataclasses import asdict

import newsrank

TINY = "google/bert_uncased_L-2_H-128_A-2"
BRIEFLY = {"max_steps": 2, "batch_size": 16, "history": 6, "patience": 0}
MODELS = {
    "live": {"plm": TINY, "trees": 20},
    "fim": BRIEFLY,
    "lstur": BRIEFLY,
    "nrms": BRIEFLY | {"plm": TINY},
}

# One language model can't be had, so the study stays unfinished and keeps its work folder.
STUDY = {
    "models": ["nrms", "trending"],
    "vary": {"plm": [TINY, "./nowhere"]},
    "settings": BRIEFLY,
    "seeds": 2,
}

ERASED_READER = "reader0"
READERS = [f"reader{number}" for number in range(60)]


def model(folder, data, user):
    opened = newsrank.load_model(folder)
    ids = data.articles["id"].to_list()
    history = ids[:5]
    candidates = ids[-20:]
    evaluation = opened.evaluate(data)
    del evaluation["pairs_per_second"]
    why = opened.explain(data, candidates[0], user=user)
    return {
        "settings": opened.settings,
        "evaluation": evaluation,
        "predicted": opened.predict(data)["score"].to_list(),
        "ranked for a reader": scores_by_id(opened.rank(data, candidates, user=user)),
        "ranked from a frame": scores_by_id(
            opened.rank(data.articles, candidates, history=history)
        ),
        "recommended": scores_by_id(opened.recommend(data, user=user, k=5)),
        "explanation": {
            "score": why.score,
            "clicks": dict(why.clicks.select("id", "effect").rows()),
            "signals": dict(why.signals.select("signal", "contribution").rows()),
            "words": why.words,
            "heat maps": [asdict(heat_map) for heat_map in why.heat_maps],
        },
    }


def scores_by_id(ranked):
    return dict(ranked.select("id", "score").rows())


def call(client, method, path, body=None):
    response = client.request(method, path, json=body)
    assert response.status_code == 200, response.text
    return response.json()


def administration(client):
    models = call(client, "GET", "/v1/models")
    return {
        "serving": models["serving"],
        "rules": call(client, "GET", "/v1/rules"),
        "flights": call(client, "GET", "/v1/flights"),
        "report": call(client, "GET", "/v1/flights/stopped"),
    }


def lists(client, time, candidates):
    """The erased reader's, an anonymous one's, and those of readers in both arms of a flight."""
    answers = {}
    for user in [None, *READERS[:12]]:
        who = {"user": user, "time": time}
        recommended = call(client, "POST", "/v1/recommend", who | {"k": 6})
        ranked = call(client, "POST", "/v1/rank", who | {"candidates": candidates})
        for answer in recommended, ranked:
            del answer["request_id"], answer["cursor"]
        answers[user or "anonymous"] = {"recommended": recommended, "ranked": ranked}
    return answers
