CAPTIONS = [["a dog on a"], ["A man with."], ["a dog", "a dog and"], ["..."], []]


def test_rates_of_the_best_captions(score):
    flags = {"truncated": [True, False, False, False, False], "malformed": [False] * 5}
    scores = score("faults", [["a"]] * 5, CAPTIONS, **flags)
    assert scores == {"Empty": 0.4, "Dangling": 0.4, "Truncated": 0.2, "Malformed": 0}


def test_rates_that_only_a_decoder_knows_are_absent_rather_than_zero(score):
    assert score("faults", [["a"]] * 5, CAPTIONS).keys() == {"Empty", "Dangling"}
