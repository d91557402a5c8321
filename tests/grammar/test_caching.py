from descant.grammar.caching import sized_cache


def test_long_texts_and_long_results_push_out_what_was_used_longest_ago():
    made = []

    @sized_cache(100_000, len)
    def repeated(text, times):
        made.append(text[0])
        return text * times

    for text, times in [
        ("a", 40_000),
        ("b" * 20_000, 1),
        ("a", 40_000),
        ("c", 40_000),
        ("a", 40_000),
        ("b" * 20_000, 1),
    ]:
        assert repeated(text, times) == text * times
    assert made == ["a", "b", "c", "b"]
