"""Invented headlines: per topic, who a story is about and what happens to them."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np


class Topic(NamedTuple):
    category: str
    subcategory: str
    subjects: tuple[str, ...]  # each has a {place} to fill in
    happenings: tuple[str, ...]


TOPICS = (
    Topic(
        category="sports",
        subcategory="football",
        subjects=(
            "{place} United",
            "{place} striker",
            "{place} goalkeeper",
            "{place} football coach",
        ),
        happenings=(
            "wins the cup final",
            "scores twice in derby",
            "faces relegation",
            "agrees transfer deal",
            "loses on penalties",
        ),
    ),
    Topic(
        category="sports",
        subcategory="tennis",
        subjects=(
            "{place} tennis star",
            "{place} Open champion",
            "{place} doubles pair",
            "Top seed at {place}",
        ),
        happenings=(
            "reaches the semifinal",
            "serves 30 aces",
            "saves match point",
            "retires in third set",
            "climbs the rankings",
        ),
    ),
    Topic(
        category="news",
        subcategory="politics",
        subjects=("{place} mayor", "{place} senator", "{place} council", "Opposition in {place}"),
        happenings=(
            "calls early election",
            "vetoes the budget",
            "survives confidence vote",
            "leads in new poll",
            "unveils tax bill",
        ),
    ),
    Topic(
        category="news",
        subcategory="crime",
        subjects=("{place} police", "{place} detective", "{place} jury", "Prosecutor in {place}"),
        happenings=(
            "arrests burglary suspect",
            "reopens murder case",
            "hears fraud trial",
            "seizes stolen jewels",
            "hunts bank robber",
        ),
    ),
    Topic(
        category="finance",
        subcategory="markets",
        subjects=(
            "{place} Bank",
            "{place} stock index",
            "{place} pension fund",
            "{place} Holdings",
        ),
        happenings=(
            "posts record profit",
            "raises interest rates",
            "slides as investors sell",
            "cuts its dividend",
            "plans bond sale",
        ),
    ),
    Topic(
        category="finance",
        subcategory="housing",
        subjects=(
            "{place} landlord",
            "{place} home builder",
            "{place} mortgage lender",
            "{place} estate agent",
        ),
        happenings=(
            "raises rents again",
            "sees house prices fall",
            "lists 200 apartments",
            "helps first buyers",
            "sells historic villa",
        ),
    ),
    Topic(
        category="science",
        subcategory="space",
        subjects=(
            "{place} telescope",
            "{place} astronaut",
            "{place} rocket lab",
            "{place} observatory",
        ),
        happenings=(
            "spots distant planet",
            "launches moon probe",
            "tracks bright comet",
            "maps a black hole",
            "returns from orbit",
        ),
    ),
    Topic(
        category="science",
        subcategory="technology",
        subjects=(
            "{place} startup",
            "{place} chip maker",
            "{place} robotics team",
            "{place} software firm",
        ),
        happenings=(
            "shows folding phone",
            "patches security flaw",
            "builds faster laptop",
            "tests delivery drone",
            "releases new app",
        ),
    ),
    Topic(
        category="health",
        subcategory="medicine",
        subjects=("{place} hospital", "{place} surgeon", "{place} clinic", "Doctor in {place}"),
        happenings=(
            "tests new vaccine",
            "warns of flu season",
            "treats rare disease",
            "screens for cancer",
            "studies heart patients",
        ),
    ),
    Topic(
        category="lifestyle",
        subcategory="food",
        subjects=(
            "{place} chef",
            "{place} bakery",
            "{place} restaurant",
            "{place} cookbook author",
        ),
        happenings=(
            "shares soup recipe",
            "bakes perfect bread",
            "serves vegan menu",
            "reinvents apple pie",
            "picks best cheese",
        ),
    ),
    Topic(
        category="lifestyle",
        subcategory="travel",
        subjects=("{place} airline", "{place} hotel", "{place} cruise ship", "{place} tour guide"),
        happenings=(
            "adds island flights",
            "reopens beach resort",
            "offers cheap holidays",
            "maps hiking trails",
            "welcomes tourists",
        ),
    ),
    Topic(
        category="culture",
        subcategory="music",
        subjects=("{place} singer", "{place} rock band", "{place} orchestra", "{place} rapper"),
        happenings=(
            "announces world tour",
            "releases new album",
            "tops the charts",
            "headlines festival",
            "cancels concert",
        ),
    ),
)

_PLACE_STARTS = (
    "North",
    "Elm",
    "Stone",
    "Fox",
    "Green",
    "Silver",
    "Oak",
    "Lake",
    "Ash",
    "West",
    "Red",
    "Mill",
)
_PLACE_ENDS = ("field", "port", "bridge", "haven", "wood", "ford")
PLACES = [start + end for start, end in product(_PLACE_STARTS, _PLACE_ENDS)]

ENDINGS = (
    "",  # three times, to be the commonest
    "",
    "",
    " on Monday",
    " on Tuesday",
    " on Friday",
    " on Sunday",
    " after a long wait",
    " for the first time in years",
    ": what we know so far",
    ", and not everyone is pleased",
    ": five things to know",
    " as the year ends",
)


def invent_subject(topic: Topic, rng: np.random.Generator) -> str:
    subject = _pick(topic.subjects, rng)
    return subject.format(place=_pick(PLACES, rng))


def invent_headline(topic: Topic, subject: str, rng: np.random.Generator) -> str:
    happening = _pick(topic.happenings, rng)
    ending = _pick(ENDINGS, rng)
    return f"{subject} {happening}{ending}"


def _pick(choices: Sequence[str], rng: np.random.Generator) -> str:
    return choices[int(rng.integers(len(choices)))]
