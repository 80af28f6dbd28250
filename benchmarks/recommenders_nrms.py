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

BATCH, WORDS = 128, 30_000
rng = np.random.default_rng(0)
with tempfile.NamedTemporaryFile(suffix=".npy") as vectors:
    np.save(vectors.name, rng.normal(size=(WORDS, 300)).astype(np.float32))
    sizes = {
        "title_size": 20,
        "his_size": 50,
        "npratio": 4,
        "word_emb_dim": 300,
        "head_num": 15,
        "head_dim": 20,
        "attention_hidden_dim": 200,
    }
    training = {
        "loss": "cross_entropy_loss",
        "dropout": 0.2,
        "batch_size": BATCH,
        "support_quick_scoring": True,
    }
    files = {
        "wordEmb_file": vectors.name,
        "wordDict_file": "",
        "userDict_file": "",
        "data_format": "news",
    }
    model = NRMSModel(
        prepare_hparams(None, model_type="nrms", **sizes, **training, **files),
        lambda *_, **__: None,
        seed=0,
    )
batch = {
    "clicked_title_batch": rng.integers(WORDS, size=(BATCH, 50, 20)),
    "candidate_title_batch": rng.integers(WORDS, size=(BATCH, 5, 20)),
}
batch["labels"] = np.eye(5)[np.zeros(BATCH, int)]
print(BATCH / seconds(lambda: model.train(batch), 4))
