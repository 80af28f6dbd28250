"""The compute and the network traffic of one training step.

From these, the manual estimates what several GPUs would give.
"""

import numpy as np
from measure import DATA, row, seconds

import newsrank
from newsrank.training.samples import Samples

BATCH_SIZE = 32
BYTES_PER_VALUE = 4


def measure(data, label, name, **settings):
    model = newsrank.train(data, name, epochs=0, batch_size=BATCH_SIZE, **settings).model.train()
    train = data.splits["train"]
    samples = Samples(data, train, np.arange(len(train)), model.settings)
    rows, requests = samples.batch(0, BATCH_SIZE).compact()
    features = model.features(data.articles[rows])

    def step():
        model.zero_grad()
        loss, _ = model(features, requests)
        loss.backward()

    step_seconds = seconds(step, 2)
    row(label, BATCH_SIZE, step_seconds, gradient_values(model) * BYTES_PER_VALUE / 1e6)


def gradient_values(model):
    """Of a sparse gradient, only the rows that were used are sent."""
    count = 0
    for parameter in model.parameters():
        gradient = parameter.grad
        if gradient is not None:
            count += (gradient._values() if gradient.is_sparse else gradient).numel()
    return count


if __name__ == "__main__":
    mind = newsrank.load(DATA / "mind")
    row("Model", "Batch", "Seconds a step here", "MB of gradients")
    measure(mind, "fim", "fim")
    measure(mind, "nrms", "nrms")
    measure(mind, "nrms + BERT-Base", "nrms", plm="google-bert/bert-base-uncased")
