"""What a contender reports."""

import argparse
from collections.abc import Callable, Iterator
from typing import NamedTuple


class Result(NamedTuple):
    way: str
    seconds: dict[str, float]  # for each phase
    answer: list[float]  # must be close to attile's


# Takes the command's arguments and a precision, and gives a result for each way that it can run.
Contender = Callable[[argparse.Namespace, str], Iterator[Result]]
