import random

from towline_worker.runner.redaction import Redactor


def test_a_stream_is_masked_alike_however_it_is_cut():
    rng = random.Random(1)

    def word(most):
        return "".join(rng.choices("ab", k=rng.randint(1, most)))

    for _ in range(3000):
        redactor, secrets, pieces = Redactor(), [word(6), word(6)], [word(5) for _ in range(8)]
        redactor.learn(secrets)
        masked = (b"".join(redactor.feed(piece.encode()) for piece in pieces) + redactor.flush()).decode()
        assert not any(secret in masked for secret in secrets), (secrets, pieces)
        assert masked == redactor.text("".join(pieces)), (secrets, pieces)
