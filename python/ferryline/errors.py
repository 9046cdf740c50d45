"""One exception for each error code."""

import json
from typing import Any


class Error(Exception):
    """Its `code` says what to do next, and its `hint` how. Each of its `details` is an attribute too."""

    def __init__(self, parts: dict[str, Any]) -> None:
        super().__init__(parts)
        self.details = dict(parts)
        self.code: str = self.details.pop("code")
        self.message: str = self.details.pop("message")
        self.hint: str = self.details.pop("hint")

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["details"][name]
        except KeyError:
            raise AttributeError(name) from None

    def __str__(self) -> str:
        places = (
            f"{name} {self.details[name]}"
            for name in ("file", "operation", "row", "line", "column")
            if name in self.details
        )
        place = ", ".join(places)
        return f"{self.message}{place and f' (at {place})'}; {self.hint}"


class Invalid(Error):
    """The input is wrong. Nothing was changed."""


class Unauthorized(Error):
    """A token is missing or unknown."""


class Forbidden(Error):
    """The token does not allow this."""


class NotFound(Error):
    """There is no such store, branch, type or commit."""


class Expired(Error):
    """A cleanup has passed that commit."""


class AlreadyExists(Error):
    """The name is taken."""


class Constraint(Error):
    """A key, a unique group, a check or an edge would be broken. Nothing was changed."""


class Conflict(Error):
    """What was read has changed. Nothing was committed, so it is safe to try again."""


class MergeConflict(Error):
    """The two sides disagree, as `conflicts` lists."""


class HeadMoved(Error):
    """The branch is not at `expected_head`."""


class IdempotencyMismatch(Error):
    """The key was used for another request."""


class BranchReplaced(Error):
    """The branch was deleted and created again."""


class TooLarge(Error):
    """The input is past a limit."""


class Overloaded(Error):
    """Too much is waiting. Nothing was committed, so it is safe to try again."""


class Unavailable(Error):
    """The store did not answer. Nothing was committed, so it is safe to try again."""


class InDoubt(Error):
    """The change may have been committed. Send it again only with its idempotency key."""


class Corrupt(Error):
    """A stored object is damaged."""


class Misconfigured(Error):
    """The store refuses the credentials, or is somewhere else."""


class Unsupported(Error):
    """The store was written by a later release."""


class Internal(Error):
    """A bug in Ferryline."""


class Failure(Exception):
    """What the native module raises: an error as JSON."""


_BY_NAME = {kind.__name__: kind for kind in Error.__subclasses__()}


def error_of(parts: dict[str, Any]) -> Error:
    return _BY_NAME[parts["code"].title().replace("_", "")](parts)


def raised(failure: Failure) -> Error:
    return error_of(json.loads(failure.args[0]))


def invalid(message: str, hint: str) -> Invalid:
    return Invalid({"code": "invalid", "message": message, "hint": hint})
