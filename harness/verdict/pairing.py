"""The order in which a timed cell and its baseline take turns."""


def baseline_goes_first(pair_index: int) -> bool:
    """Follow the Thue-Morse sequence: AB BA BA AB BA AB AB BA...

    Each side leads once in every two pairs, which cancels warm caches and steady drift, and the
    order has no period for a periodic load to fall in step with.
    """
    return pair_index.bit_count() % 2 == 0
