"""What a side exit teaches: which speculation to drop, and whether its code is now stale."""

from __future__ import annotations

from collections.abc import Hashable, Set
from typing import Any, Protocol

from pijit.errors import Location, Reason
from pijit.profiling.profile import Assumption, Expectation, Profile, Speculation

# An exit that is taken this often drops its speculation.
HOT_EXITS = 3
# The checks for which capture may have a slower form that needs none.
_AVOIDABLE_CHECKS = (
    Reason.OVERFLOW,
    Reason.SHAPE,
    Reason.MISSING,
    Reason.TYPE,
    Reason.DOMAIN,
    Reason.ALIASING,
    Reason.FRAME,
)


class TakenExit(Protocol):
    @property
    def reason(self) -> Reason: ...
    @property
    def where(self) -> Location | None: ...
    @property
    def site(self) -> Hashable: ...


def learn(
    profile: Profile, assumed: Set[Assumption], exit: TakenExit, values: tuple[Any, ...], count: int
) -> bool:
    """Note the `count`th use of an exit. True if the code that `assumed` these is now stale."""
    reason, site = exit.reason, exit.site
    if isinstance(site, Expectation):
        is_news = profile.learn(site, values[-1])
        return is_news or (count == HOT_EXITS and profile.stop_unboxing(site))
    if reason is Reason.LEARNED:
        return True
    if reason is Reason.OPAQUE:
        profile.refute(Speculation.NO_OPAQUE_CALL, site)
        return True
    if reason in (Reason.BOUNDS, Reason.HOISTED) and (exit.where, Reason.BOUNDS) in assumed:
        # A slice that the end cuts short, as a last batch is, will be so in every call.
        profile.refute(Reason.BOUNDS, exit.where)
        return True
    if reason is Reason.HOISTED:
        profile.refute(Speculation.PREDICATION_AFTER_OSR, site)
    return count == HOT_EXITS and _drop_speculation(profile, assumed, reason, site)


def _drop_speculation(
    profile: Profile, assumed: Set[Assumption], reason: Reason, site: Hashable
) -> bool:
    if reason is Reason.SHAPE and profile.holds(Speculation.NO_BROADCAST):
        profile.refute(Speculation.NO_BROADCAST, site)
        return True
    if reason is Reason.HOISTED:
        profile.refute(Speculation.PREDICATION, site)
        return True
    if reason is Reason.CHANGED:
        profile.refute(Speculation.STABLE_GUARDS, site)
        return (None, Speculation.STABLE_GUARDS) in assumed
    if reason in _AVOIDABLE_CHECKS:
        profile.refute(reason, site)
        return (site, reason) in assumed
    return False
