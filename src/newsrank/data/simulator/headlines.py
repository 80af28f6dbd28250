"""Invented headlines: per topic, who a story is about and what happens to them."""

import numpy as np

# (category, subcategory): subjects, each with a {place}; and what can happen
TOPICS = {
    ("sports", "football"): (
        "{place} United|{place} striker|{place} goalkeeper|{place} football coach",
        "wins the cup final|scores twice in derby|faces relegation|agrees transfer deal|loses on penalties",
    ),
    ("sports", "tennis"): (
        "{place} tennis star|{place} Open champion|{place} doubles pair|Top seed at {place}",
        "reaches the semifinal|serves 30 aces|saves match point|retires in third set|climbs the rankings",
    ),
    ("news", "politics"): (
        "{place} mayor|{place} senator|{place} council|Opposition in {place}",
        "calls early election|vetoes the budget|survives confidence vote|leads in new poll|unveils tax bill",
    ),
    ("news", "crime"): (
        "{place} police|{place} detective|{place} jury|Prosecutor in {place}",
        "arrests burglary suspect|reopens murder case|hears fraud trial|seizes stolen jewels|hunts bank robber",
    ),
    ("finance", "markets"): (
        "{place} Bank|{place} stock index|{place} pension fund|{place} Holdings",
        "posts record profit|raises interest rates|slides as investors sell|cuts its dividend|plans bond sale",
    ),
    ("finance", "housing"): (
        "{place} landlord|{place} home builder|{place} mortgage lender|{place} estate agent",
        "raises rents again|sees house prices fall|lists 200 apartments|helps first buyers|sells historic villa",
    ),
    ("science", "space"): (
        "{place} telescope|{place} astronaut|{place} rocket lab|{place} observatory",
        "spots distant planet|launches moon probe|tracks bright comet|maps a black hole|returns from orbit",
    ),
    ("science", "technology"): (
        "{place} startup|{place} chip maker|{place} robotics team|{place} software firm",
        "shows folding phone|patches security flaw|builds faster laptop|tests delivery drone|releases new app",
    ),
    ("health", "medicine"): (
        "{place} hospital|{place} surgeon|{place} clinic|Doctor in {place}",
        "tests new vaccine|warns of flu season|treats rare disease|screens for cancer|studies heart patients",
    ),
    ("lifestyle", "food"): (
        "{place} chef|{place} bakery|{place} restaurant|{place} cookbook author",
        "shares soup recipe|bakes perfect bread|serves vegan menu|reinvents apple pie|picks best cheese",
    ),
    ("lifestyle", "travel"): (
        "{place} airline|{place} hotel|{place} cruise ship|{place} tour guide",
        "adds island flights|reopens beach resort|offers cheap holidays|maps hiking trails|welcomes tourists",
    ),
    ("culture", "music"): (
        "{place} singer|{place} rock band|{place} orchestra|{place} rapper",
        "announces world tour|releases new album|tops the charts|headlines festival|cancels concert",
    ),
}
PLACES = [
    start + end
    for start in (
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
    for end in ("field", "port", "bridge", "haven", "wood", "ford")
]
ENDINGS = [
    *[""] * 3,
    *(f" on {day}" for day in ("Monday", "Tuesday", "Friday", "Sunday")),
    " after a long wait",
    " for the first time in years",
    ": what we know so far",
    ", and not everyone is pleased",
    ": five things to know",
    " as the year ends",
]


def subject(topic: int, rng: np.random.Generator) -> str:
    subjects = list(TOPICS.values())[topic][0].split("|")
    return subjects[rng.integers(len(subjects))].format(place=PLACES[rng.integers(len(PLACES))])


def headline(topic: int, who: str, rng: np.random.Generator) -> str:
    events = list(TOPICS.values())[topic][1].split("|")
    return f"{who} {events[rng.integers(len(events))]}{ENDINGS[rng.integers(len(ENDINGS))]}"
