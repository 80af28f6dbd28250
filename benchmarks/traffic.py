"""Compute and network traffic of one training step, from which the manual estimates what several GPUs would give."""

import numpy as np
from measure import DATA, row, seconds

import newsrank
from newsrank.training.samples import Samples

data = newsrank.load(DATA / "mind")
train = data.splits["train"]
row("Model", "Batch", "Seconds a step here", "MB of gradients")
for label, name, settings in (
    ("fim", "fim", {}),
    ("nrms", "nrms", {}),
    ("nrms + BERT-Base", "nrms", {"plm": "google-bert/bert-base-uncased"}),
):
    model = newsrank.train(data, name, epochs=0, batch_size=32, **settings).model.train()
    rows, requests = (
        Samples(data, train, np.arange(len(train)), model.settings).batch(0, 32).compact()
    )
    features = model.features(data.articles[rows])

    def step(model=model, features=features, requests=requests):
        model.zero_grad()
        model(features, requests)[0].backward()

    time = seconds(step, 2)
    gradients = [
        x.grad._values() if x.grad.is_sparse else x.grad
        for x in model.parameters()
        if x.grad is not None
    ]
    row(label, 32, time, sum(x.numel() for x in gradients) * 4 / 1e6)
