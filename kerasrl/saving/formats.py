"""The version of what kerasrl stores."""

VERSION = 1


def require_readable(version: int, what: str) -> None:
    if version > VERSION:
        raise ValueError(
            f"{what} has format version {version}, but this kerasrl reads up to {VERSION}. Upgrade "
            "kerasrl to open it."
        )
