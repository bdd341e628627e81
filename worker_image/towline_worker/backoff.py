"""How long the agent waits between tries to reach the operator or the store."""

from tenacity import wait_exponential, wait_random_exponential
from tenacity.wait import wait_base

FIRST_SECONDS = 0.05


def jittered(longest: float) -> wait_base:
    """Doubles up to `longest` seconds. Half of each wait is random, so that workers do not retry in step."""
    half = {"multiplier": FIRST_SECONDS / 2, "max": longest / 2}
    return wait_exponential(**half) + wait_random_exponential(**half)
