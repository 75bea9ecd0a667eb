"""Who may call a server. The tokens are read again while it runs."""

import logging
import time
from collections.abc import Collection, Mapping
from pathlib import Path

from murmur.a2a.access import Access
from murmur.a2a.errors import RpcError
from murmur.serve.logs import log
from murmur.serve.refusals import Refusal
from murmur.serve.tokens import Caller, read_tokens

REREAD_SECONDS = 1


class Callers:
    """Tells which caller sent a request. Raises MurError if the tokens at `path` are bad to begin with.

    Later, an entry that is bad or cannot be read admits nobody, since it may be one that was meant to be withdrawn.
    """

    def __init__(self, path: Path | None, capsules: Collection[str]) -> None:
        self._capsules = capsules
        self._path = path if path and (path.is_file() or path.is_dir()) else None  # a pipe can be read only once
        self._read_at = time.monotonic()
        self._problems: list[str] = []
        self._callers: dict[str, Caller] = {}
        self._access = Access() if path else Access.from_environment()
        if path:
            callers, errors = read_tokens(path)
            if errors:
                raise errors[0]
            self._admit(callers)

    @property
    def need_tokens(self) -> bool:
        return self._access.tokens is not None

    def identify(self, headers: Mapping[str, str]) -> Caller:
        """Returns the sender of a request. Raises Refusal if its token is bad, or a web page may have sent it."""
        self._reread()
        try:
            self._access.check_source(headers)
            return self.named(self._access.identify(headers))
        except RpcError as error:
            raise Refusal(error.http_status, str(error)) from None

    def named(self, name: str) -> Caller:
        """Returns a caller with its limits. One that has been withdrawn keeps them, for the tasks that it has left."""
        self._reread()
        return self._callers.get(name) or Caller(name)

    def _reread(self) -> None:
        if not self._path or (not self._problems and time.monotonic() - self._read_at < REREAD_SECONDS):
            return
        self._read_at = time.monotonic()
        callers, errors = read_tokens(self._path)
        for error in errors:
            if error.message not in self._problems:
                log(error.message, logging.ERROR, code=error.code, hint="those tokens are refused until it is mended")
        self._problems = [error.message for error in errors]
        if self._callers | callers != self._callers or callers.keys() != (self._access.tokens or {}).keys():
            log("the callers have changed", callers=list(callers))
            self._admit(callers)

    def _admit(self, callers: dict[str, Caller]) -> None:
        for caller in callers.values():
            if unknown := sorted((caller.capsules or frozenset()).difference(self._capsules)):
                log("a token names capsules that are not served", logging.WARNING, caller=caller.name, capsules=unknown)
        self._callers |= callers
        self._access = Access({name: caller.token for name, caller in callers.items()})


class CapsuleAccess(Access):
    """The `Access` of one served capsule: it admits the callers that may use that capsule."""

    def __init__(self, callers: Callers, capsule: str) -> None:
        super().__init__({} if callers.need_tokens else None)
        self._callers = callers
        self._capsule = capsule

    def identify(self, headers: Mapping[str, str]) -> str:
        caller = self._callers.identify(headers)
        if not caller.may_use(self._capsule):
            raise Refusal(403, f"this token may not use the capsule {self._capsule}")
        return caller.name
