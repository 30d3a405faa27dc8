from tests.conversations import cases


def test_each_round_equals_a_plain_loop_in_the_sandbox(tmp_path, own_cache, submitted):
    cases.rounds_equal_a_plain_loop("llama", "trims", tmp_path, remote=True)
    assert len(submitted) < 4  # the number of rounds
