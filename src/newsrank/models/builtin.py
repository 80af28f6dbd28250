"""The built-in models, in the order in which `newsrank models` lists them."""

from newsrank.models import baselines, similarity
from newsrank.models.entries import Cost, register, register_two_tower
from newsrank.models.live.model import Live, LiveSettings
from newsrank.models.neural import dkn, dssm, ebnr, feature_models, hifi_ark, lstur, naml, npa, nrms
from newsrank.models.neural.categories import CategorySettings
from newsrank.models.neural.fim.model import Fim, FimSettings
from newsrank.models.settings import Settings
from newsrank.models.text_encoders import CnnEncoder
from newsrank.models.two_tower import TOWER_DEFAULTS
from newsrank.models.user_encoders import AttentiveUser, GruUser

CHANCE_BASELINES = ("random", "popular")  # shown beside a result that is no better than chance
WITH_CATEGORIES = ("category", "subcategory", "title")


def _register_fim(name: str, description: str, levels: str) -> None:
    register(
        name,
        description,
        Fim,
        FimSettings,
        cost=Cost(operations_per_sample=1.5e9, operations_per_pair=6e7),
        levels=levels,
        fields=WITH_CATEGORIES,
        tokens=20,
        epochs=3,
    )


def _register_lstur(name: str, description: str, variant: str) -> None:
    register_two_tower(
        name,
        description,
        lstur.TitleAndCategories,
        lstur.LongAndShortTerm,
        lstur.LsturSettings,
        variant=variant,
        fields=WITH_CATEGORIES,
        filters=300,
    )


register(
    "live",
    "Content matching plus what is being read right now; the default",
    Live,
    LiveSettings,
    trainer="newsrank.training.live.fit:fit_live",
    cost=Cost(seconds_per_click=0.003),
    history=200,
)

_register_fim(
    "fim",
    "Fine-grained matching of each past click with the candidate, at four levels "
    "(Wang et al., 2020)",
    levels="all",
)
_register_fim("fim-first", "FIM on the first convolution's level alone", levels="first")
_register_fim("fim-last", "FIM on the last convolution's level alone", levels="last")

register_two_tower(
    "nrms",
    "Self-attention over words and over clicks (Wu et al., 2019)",
    nrms.SelfAttentionEncoder,
    nrms.SelfAttentionUser,
    nrms.NrmsSettings,
)
register_two_tower(
    "naml",
    "Attention over title, abstract and categories as views (Wu et al., 2019)",
    naml.MultiViewEncoder,
    AttentiveUser,
    CategorySettings,
    fields=(*WITH_CATEGORIES, "abstract"),
)
_register_lstur(
    "lstur",
    "A GRU over clicks that starts from the reader's embedding (An et al., 2019)",
    variant="ini",
)
_register_lstur(
    "lstur-con",
    "LSTUR with the reader's embedding joined to the GRU's last state",
    variant="con",
)
register(
    "npa",
    "Attention over words and clicks, with the reader's own queries (Wu et al., 2019)",
    npa.Npa,
    npa.NpaSettings,
    **TOWER_DEFAULTS,
)
register_two_tower(
    "ebnr",
    "A denoising autoencoder for articles and a GRU over clicks (Okura et al., 2017)",
    ebnr.news_encoder,
    GruUser,
    ebnr.EbnrSettings,
)
register_two_tower(
    "dkn",
    "A CNN over words and entities, and attention by candidate (Wang et al., 2018)",
    dkn.KnowledgeCnn,
    dkn.CandidateAttention,
    dkn.DknSettings,
    fields=("title", "entities"),
    predictor="mlp",
)
register_two_tower(
    "hifi-ark",
    "The history as a few archives, which the candidate attends over (Liu et al., 2019)",
    CnnEncoder,
    hifi_ark.Archives,
    hifi_ark.HifiArkSettings,
    predictor="mlp",
)

register(
    "dssm",
    "Hashed letter trigrams, dense layers and a cosine (Huang et al., 2013)",
    dssm.Dssm,
    dssm.DssmSettings,
)
register(
    "libfm",
    "A factorisation machine over TF-IDF features (Rendle, 2012)",
    feature_models.LibFm,
    feature_models.FactorSettings,
    fields=WITH_CATEGORIES,
)
register(
    "wide-deep",
    "A linear model plus a network over TF-IDF features (Cheng et al., 2016)",
    feature_models.WideDeep,
    feature_models.DeepSettings,
    fields=WITH_CATEGORIES,
)
register(
    "deepfm",
    "A factorisation machine and a network on shared embeddings (Guo et al., 2017)",
    feature_models.DeepFm,
    feature_models.DeepSettings,
    fields=WITH_CATEGORIES,
)
register(
    "dfm",
    "Towers of different depths, fused by attention (Lian et al., 2018)",
    feature_models.Dfm,
    feature_models.DeepSettings,
    fields=WITH_CATEGORIES,
)

register(
    "similarity",
    "The mean cosine to the history, on a frozen language model; no training",
    similarity.Similarity,
    similarity.SimilaritySettings,
    seeded=False,
    plm="auto",
)
register(
    "trending", "Past reads, decayed", baselines.Trending, baselines.TrendingSettings, seeded=False
)
register("recent", "The youngest first", baselines.Recent, baselines.SignalSettings, seeded=False)
register("popular", "Clicks in the training split", baselines.Popular, Settings, seeded=False)
register("random", "Chance", baselines.Random, Settings)
