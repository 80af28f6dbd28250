"""Which column plays which role."""

import re
from collections.abc import Callable, Mapping, Sequence

from newsrank.core.errors import UserError, unknown
from newsrank.data.formats.tables.roles import REQUIRED_ROLES, USUAL_NAMES, TableName

HEADER_WITHIN = 100  # rows from the top; those above the header are titles and notes
_COMPLETE_HEADER_SCORE = 100  # more than a table has roles
_QUALIFIERS = re.compile(r"\(.*?\)|^.*\.")  # as in "Time (UTC)" and "page.url"

HeaderScore = Callable[[Sequence[str | None]], int]  # `ColumnMatcher.header_score` for one table


class ColumnMatcher:
    """Finds each role's column in a header, and remembers what it found.

    `chosen` maps roles to the column names that the user gave. An empty name leaves the role out.
    """

    def __init__(self, chosen: Mapping[str, str]) -> None:
        self.chosen = {_role_called(role): name for role, name in chosen.items()}
        self.used: dict[TableName, dict[str, str]] = {}  # each table's roles, with column names

    def header_score(self, table: TableName, cells: Sequence[str | None]) -> int:
        """How much a row looks like the header. All rows with every required role tie."""
        positions = self.match(table, [cell or "" for cell in cells])
        if self._missing_role(table, positions) is None:
            return _COMPLETE_HEADER_SCORE
        return len(positions)

    def assign(self, table: TableName, header: list[str], source: str) -> dict[str, int]:
        """Each role's position in `header`. Stops if a role is missing, or could be two columns."""
        positions = self.match(table, header)
        missing = self._missing_role(table, positions)
        if missing is not None:
            names = ", ".join(repr(name[:40]) for name in header[:30] if name)
            raise UserError(
                f"{source} has no column for the role {missing!r}. "
                f"Its columns are: {names or 'none'}. "
                f"Name the right one with --column {missing}=NAME, or add a header row."
            )

        found = {role: header[position] for role, position in positions.items()}
        simplified_header = [_simplified(name) for name in header]
        for role, name in found.items():
            has_namesake = simplified_header.count(_simplified(name)) > 1
            if has_namesake and self.chosen.get(role) != name:
                raise UserError(f"{source} has two columns named {name!r}. Rename or delete one.")
        self.used.setdefault(table, {}).update(found)
        return positions

    def check_choices_were_used(self) -> None:
        used: set[tuple[str, str]] = set()
        for names in self.used.values():
            used.update((role, _simplified(name)) for role, name in names.items())
        for role, name in self.chosen.items():
            if name and (role, _simplified(name)) not in used:
                raise UserError(
                    f"--column {role}={name}: no table with that role has a column {name!r}. "
                    "Check the name."
                )

    def match(self, table: TableName, header: list[str]) -> dict[str, int]:
        by_name: dict[str, int] = {}
        by_bare_name: dict[str, int] = {}
        for position, name in enumerate(header):
            simplified = _simplified(name)
            if simplified:
                by_name.setdefault(simplified, position)
            by_bare_name[_simplified(_QUALIFIERS.sub("", name))] = position

        positions: dict[str, int] = {}
        for role, name in self.chosen.items():
            if role in USUAL_NAMES[table] and _simplified(name) in by_name:
                is_exact = name in header
                positions[role] = header.index(name) if is_exact else by_name[_simplified(name)]
        self._add_usual_names(table, by_name, positions)
        self._add_usual_names(table, by_bare_name, positions)

        # A plain "id" may be the event's own, so it is the last resort.
        names_an_article = "article" in positions or "url" in positions
        if table == "events" and not names_an_article and "id" in by_name:
            positions["article"] = by_name["id"]
        return positions

    def _add_usual_names(
        self, table: TableName, columns: Mapping[str, int], positions: dict[str, int]
    ) -> None:
        """Gives each role that has no column yet the free column with its surest name."""
        for role, names in USUAL_NAMES[table].items():
            if role in positions or self._is_left_out(role):
                continue
            for name in names.split():
                if name in columns and columns[name] not in positions.values():
                    positions[role] = columns[name]
                    break

    def _missing_role(self, table: TableName, positions: Mapping[str, int]) -> str | None:
        for alternatives in REQUIRED_ROLES[table]:
            if alternatives == ("user",) and self._is_left_out("user"):
                continue  # every reader is anonymous
            if not any(role in positions for role in alternatives):
                return alternatives[0]
        return None

    def _is_left_out(self, role: str) -> bool:
        return self.chosen.get(role) == ""


def _simplified(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _role_called(given: str) -> str:
    """A role goes by its usual column names too, such as `reader` and `headline`."""
    roles = USUAL_NAMES["articles"] | USUAL_NAMES["events"]
    if given in roles:
        return given
    for role, names in roles.items():
        if _simplified(given) in [role, *names.split()]:
            return role
    raise unknown("column role", given, roles)
