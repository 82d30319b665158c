from prices import CENTS


def total(items):
    return sum(CENTS[item] for item in items)
