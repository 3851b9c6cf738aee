"""Searches blocks side by side. The detectors' loops in C run without the GIL."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice

from pudica.validators.search.blocks import Block, Detector, Hits

MAX_THREADS = 16  # more than one reader can feed
FEW_BLOCKS = 2  # a small capture and its marker are not worth starting threads

Work = tuple[Sequence[Detector], Block]


@cache
def _keep_freed_blocks() -> None:
    """Stop glibc from giving back, and faulting in again, the memory of every few blocks.

    It keeps up to twice the largest mapping that was freed (mallopt(3)). This one is not touched.
    """
    bytes(16 << 20)


def _search(work: Work) -> list[tuple[int, Hits]]:
    detectors, block = work
    found = enumerate(detector.search(block) for detector in detectors)
    return [(number, hits) for number, hits in found if hits.counts]


def search_blocks(work: Iterable[Work], threads: int | None) -> Iterator[tuple[int, Hits]]:
    """Yield the hits and their detector's number, in the order of the blocks.

    Only a few blocks are in memory at a time. By default, each core has a thread.
    """
    threads = threads or min(len(os.sched_getaffinity(0)), MAX_THREADS)
    work = iter(work)
    _keep_freed_blocks()
    yield from chain.from_iterable(map(_search, islice(work, FEW_BLOCKS if threads > 1 else None)))
    if (first := next(work, None)) is None:
        return
    from concurrent.futures import ThreadPoolExecutor  # slow to load

    with ThreadPoolExecutor(threads) as pool:
        waiting = deque([pool.submit(_search, first)])
        for each in work:
            waiting.append(pool.submit(_search, each))
            if len(waiting) > 2 * threads:
                yield from waiting.popleft().result()
        for future in waiting:
            yield from future.result()
