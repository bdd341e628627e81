import pytest
from tests.integration.worker.scripted import Gate, Operator


@pytest.fixture
async def operator(tmp_path):
    """With no agent yet."""
    operator = Operator(tmp_path)
    await operator.listen()
    yield operator
    await operator.close()


@pytest.fixture
async def linked(operator):
    """With an agent of one slot."""
    await operator.start_agent()
    return operator


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")
