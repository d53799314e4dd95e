"""Names that an author gives, which end up as symbols in the assembly."""

from gemmsmith.errors import GemmsmithError


def require_name(name: str, what: str) -> None:
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise GemmsmithError(f"{name!r} cannot name {what}. Use letters, digits and _.")
