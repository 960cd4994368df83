"""Whether a class's labels are turned, and why; and the user's say in that."""

import enum
from collections.abc import Collection
from typing import NamedTuple


class Steering(NamedTuple):
    """The classes, by number, that the user has decided on."""

    horizontal: Collection[int] = ()
    turn: Collection[int] = ()


class Verdict(enum.IntEnum):
    TURNED = 0
    TOLD_TO_TURN = 1
    TOLD_TO_STAY = 2
    ROUND = 3
    UNCLEAR = 4
    UPRIGHT = 5

    @property
    def turned(self) -> bool:
        return self <= Verdict.TOLD_TO_TURN

    @property
    def reason(self) -> str:
        return {
            Verdict.TURNED: "its objects show an angle",
            Verdict.TOLD_TO_TURN: "as asked",
            Verdict.TOLD_TO_STAY: "as asked",
            Verdict.ROUND: "its objects are round",
            Verdict.UPRIGHT: "its objects fit their labels best as they are",
            Verdict.UNCLEAR: "the images show no clear angle",
        }[self]
