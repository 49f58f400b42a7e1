"""A nondeterministic collation, under which different byte strings can be equal."""

from tests.support.harness import Session


def has_icu(db: Session) -> bool:
    return bool(db.fetch_all("SELECT FROM pg_collation WHERE collprovider = 'i' AND collname = 'und-x-icu'"))


def create_case_insensitive_collation(db: Session) -> None:
    """A server without ICU gets a copy of "C", so that the other cases of a differential test still run."""
    definition = "(provider = icu, locale = 'und-u-ks-level2', deterministic = false)" if has_icu(db) else 'FROM "C"'
    db.execute(f"CREATE COLLATION case_insensitive {definition}")
