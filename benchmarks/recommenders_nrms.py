"""Training samples a second of NRMS from the `recommenders` package, at the yardstick's sizes.

It needs an environment of its own:

    pip install "tensorflow-cpu==2.15.*" pandas scikit-learn pyyaml tqdm requests retrying numba
    pip install --no-deps recommenders==1.2.1
"""

import tempfile

import numpy as np
from measure import seconds
from recommenders.models.newsrec.models.nrms import NRMSModel
from recommenders.models.newsrec.newsrec_utils import prepare_hparams

BATCH = 128
WORDS = 30_000
WORD_WIDTH = 300
TOKENS = 20
HISTORY = 50
NEGATIVES = 4


def build_model(rng):
    vectors = rng.normal(size=(WORDS, WORD_WIDTH)).astype(np.float32)
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, vectors)
        settings = prepare_hparams(
            None,
            model_type="nrms",
            title_size=TOKENS,
            his_size=HISTORY,
            npratio=NEGATIVES,
            word_emb_dim=WORD_WIDTH,
            head_num=15,
            head_dim=20,
            attention_hidden_dim=200,
            loss="cross_entropy_loss",
            dropout=0.2,
            batch_size=BATCH,
            support_quick_scoring=True,
            wordEmb_file=file.name,
            wordDict_file="",
            userDict_file="",
            data_format="news",
        )
        return NRMSModel(settings, no_iterator, seed=0)


def no_iterator(*_, **__):
    """The model reads no files here: it is handed its batch."""


def random_batch(rng):
    labels = np.zeros((BATCH, 1 + NEGATIVES))
    labels[:, 0] = 1
    return {
        "clicked_title_batch": rng.integers(WORDS, size=(BATCH, HISTORY, TOKENS)),
        "candidate_title_batch": rng.integers(WORDS, size=(BATCH, 1 + NEGATIVES, TOKENS)),
        "labels": labels,
    }


def main():
    rng = np.random.default_rng(0)
    model = build_model(rng)
    batch = random_batch(rng)
    print(BATCH / seconds(lambda: model.train(batch), repeats=4))


if __name__ == "__main__":
    main()
