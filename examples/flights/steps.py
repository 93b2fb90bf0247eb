def minutes(clock):
    """Minutes since midnight, from a time that is written as 1745."""
    return clock // 100 * 60 + clock % 100
