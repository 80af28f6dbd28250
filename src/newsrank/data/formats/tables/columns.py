"""Which column plays which role."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from newsrank.core.errors import UserError, unknown

_ARTICLE = (
    "articleid article newsid itemid contentid storyid postid docid documentid nid item news story"
)
_URL = "url articleurl link canonicalurl permalink pageurl pagelocation pagepath page path href uri"
# Usual names, the surest first, in lower case and with only letters and digits.
NAMES = {
    "articles": {
        "id": f"{_ARTICLE} id guid uuid",
        "title": "title headline articletitle heading posttitle hed name",
        "abstract": "abstract standfirst summary description subtitle teaser lead excerpt dek subheadline",
        "category": "category section sectionname categoryname desk channel topic vertical categories",
        "subcategory": "subcategory subsection subtopic subvertical",
        "url": _URL,
        "published": "published publishedat publishedtime publishtime publishdate publisheddate datepublished pubdate "
        "publicationdate publicationtime firstpublished postdate createdat created date timestamp time",
        "market": "market edition",
        "entities": "entities tags keywords",
    },
    "events": {
        "user": "user userid reader readerid visitorid visitor userpseudoid clientid customerid subscriberid "
        "memberid uid cookieid deviceid anonymousid",
        "article": _ARTICLE,
        "url": _URL,
        "time": "timestamp eventtimestamp eventtime datetime time ts clickedat clicktime impressiontime occurredat "
        "readat viewedat createdat timeutc timestamputc timestampms unixtime epoch when",
        "date": "date eventdate day",
        "type": "eventtype type event eventname action kind",
        "clicked": "clicked isclicked isclick wasclicked click label",
        "request": "requestid request impressionid listid slateid recommendationid",
        "event": "eventid",
        "pinned": "pinned ispinned",
    },
}
_NEEDED = {
    "articles": (("title",), ("id", "url")),
    "events": (("user",), ("article", "url"), ("time", "date")),
}


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _role(given: str) -> str:
    """`reader` and `headline` name roles too."""
    roles = {role: names for table in NAMES.values() for role, names in table.items()}
    found = (
        [given]
        if given in roles
        else [role for role, names in roles.items() if _key(given) in [role, *names.split()]]
    )
    if not found:
        raise unknown("column role", given, roles)
    return found[0]


@dataclass
class Columns:
    """`chosen` maps roles to column names; an empty name leaves the role out."""

    chosen: Mapping[str, str]
    used: dict[str, dict[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.chosen = {_role(role): name for role, name in self.chosen.items()}

    def match(self, table: str, header: Iterable[str | None]) -> dict[str, int]:
        """Each role's place in `header`."""
        header = [name or "" for name in header]
        keys = {_key(name): at for at, name in reversed(list(enumerate(header))) if _key(name)}
        chosen = {role: name for role, name in self.chosen.items() if role in NAMES[table]}
        places = {
            role: header.index(x) if x in header else keys[_key(x)]
            for role, x in chosen.items()
            if _key(x) in keys
        }
        bare = {
            _key(re.sub(r"\(.*?\)|^.*\.", "", name)): at for at, name in enumerate(header)
        }  # "Time (UTC)", "page.url"
        for known in keys, bare:
            for role, names in NAMES[table].items():
                free = (
                    known[name]
                    for name in names.split()
                    if name in known and known[name] not in places.values()
                )
                if (
                    role not in places
                    and chosen.get(role) != ""
                    and (at := next(free, None)) is not None
                ):
                    places[role] = at
        if table == "events" and not places.keys() & {"article", "url"} and "id" in keys:
            places["article"] = keys["id"]
        return places

    def lacking(self, table: str, places: Mapping[str, int]) -> str | None:
        needed = (
            roles
            for roles in _NEEDED[table]
            if self.chosen.get(roles[0]) != "" or roles != ("user",)
        )
        return next((roles[0] for roles in needed if not places.keys() & set(roles)), None)

    def settle(self, table: str, header: list[str], label: object) -> dict[str, int]:
        places = self.match(table, header)
        if role := self.lacking(table, places):
            names = ", ".join(repr(name[:40]) for name in header[:30] if name)
            raise UserError(
                f"{label} has no column for the role {role!r}. Its columns are: {names or 'none'}. "
                f"Name the right one with --column {role}=NAME, or add a header row."
            )
        for role, at in places.items():
            if [_key(name or "") for name in header].count(
                _key(header[at])
            ) > 1 and self.chosen.get(role) != header[at]:
                raise UserError(
                    f"{label} has two columns named {header[at]!r}. Rename or delete one."
                )
        self.used.setdefault(table, {}).update({role: header[at] for role, at in places.items()})
        return places

    def check_all_used(self) -> None:
        used = {(role, _key(name)) for table in self.used.values() for role, name in table.items()}
        for role, name in self.chosen.items():
            if name and (role, _key(name)) not in used:
                raise UserError(
                    f"--column {role}={name}: no table with that role has a column {name!r}. Check the name."
                )
