"""The roles that a column can play, and the names that exports usually give it."""

from typing import Literal

TableName = Literal["articles", "events"]

_ARTICLE_NAMES = (
    "articleid article newsid itemid contentid storyid postid docid documentid nid item news story"
)
_URL_NAMES = (
    "url articleurl link canonicalurl permalink pageurl pagelocation pagepath page path href uri"
)

# Each role's names, the surest first, in lower case and with only letters and digits.
USUAL_NAMES: dict[TableName, dict[str, str]] = {
    "articles": {
        "id": f"{_ARTICLE_NAMES} id guid uuid",
        "title": "title headline articletitle heading posttitle hed name",
        "abstract": (
            "abstract standfirst summary description subtitle teaser lead excerpt dek subheadline"
        ),
        "category": (
            "category section sectionname categoryname desk channel topic vertical categories"
        ),
        "subcategory": "subcategory subsection subtopic subvertical",
        "url": _URL_NAMES,
        "published": (
            "published publishedat publishedtime publishtime publishdate publisheddate "
            "datepublished pubdate publicationdate publicationtime firstpublished postdate "
            "createdat created date timestamp time"
        ),
        # Not "modified" or "updated_at", which a CMS sets on every plain edit.
        "updated": "updated republished republishedat",
        "expires": (
            "expires expiresat expiry expirydate expiration expirationdate validuntil validthrough "
            "unpublishat unpublishdate"
        ),
        "deleted": "deleted isdeleted deletedat",
        "market": "market edition",
        "entities": "entities tags keywords",
    },
    "events": {
        "user": (
            "user userid reader readerid visitorid visitor userpseudoid clientid customerid "
            "subscriberid memberid uid cookieid deviceid anonymousid"
        ),
        "article": _ARTICLE_NAMES,
        "url": _URL_NAMES,
        "time": (
            "timestamp eventtimestamp eventtime datetime time ts clickedat clicktime "
            "impressiontime occurredat readat viewedat createdat timeutc timestamputc timestampms "
            "unixtime epoch when"
        ),
        "date": "date eventdate day",
        "type": "eventtype type event eventname action kind",
        "clicked": "clicked isclicked isclick wasclicked click label",
        "request": "requestid request impressionid listid slateid recommendationid",
        "event": "eventid",
        "pinned": "pinned ispinned",
    },
}

# A table needs one role of each group. An error names the group's first.
REQUIRED_ROLES: dict[TableName, list[tuple[str, ...]]] = {
    "articles": [("title",), ("id", "url")],
    "events": [("user",), ("article", "url"), ("time", "date")],
}

ID_ROLES = ("id", "user", "article", "request")
LIST_ROLE = "entities"  # the one role with several values; the others take a list's first
LIST_SEPARATOR = "|"
