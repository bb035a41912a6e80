def assert_same(actual, expected, same_leaf):
    """Containers have the same keys and lengths, and `same_leaf` asserts on the rest."""
    if isinstance(expected, dict):
        assert type(actual) is type(expected)
        assert list(actual) == list(expected)
        pairs = zip(actual.values(), expected.values())
    elif isinstance(expected, (list, tuple)):
        assert type(actual) is type(expected)
        assert len(actual) == len(expected)
        pairs = zip(actual, expected)
    else:
        same_leaf(actual, expected)
        return
    for pair in pairs:
        assert_same(*pair, same_leaf)
