from collections.abc import Iterator

import pytest
from authority import Authority
from harness import Scratch
from postgres import Postgres

from .scripts import Gate
from .team import Team
from .tenancy import ALL_TEAMS, ENGINES, Members, Tenancy, installed


@pytest.fixture
def scratch() -> Iterator[Scratch]:
    with Scratch() as machine:
        yield machine


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    with Postgres() as server:
        yield server


@pytest.fixture
def team(scratch: Scratch, postgres: Postgres) -> Iterator[Team]:
    with Team(scratch, postgres.new_database()) as services:
        yield services
    postgres.drop_database(services.database)


@pytest.fixture
def tenancy(scratch: Scratch) -> Iterator[Tenancy]:
    """On SQLite."""
    services = Tenancy(scratch)
    with services:
        yield services


@pytest.fixture
def replicated(scratch: Scratch, postgres: Postgres) -> Iterator[Tenancy]:
    """On PostgreSQL."""
    services = Tenancy(scratch, postgres.new_database())
    with services:
        yield services
    postgres.drop_database(services.database)


@pytest.fixture(params=ENGINES)
def on_each_engine(request: pytest.FixtureRequest) -> Tenancy:
    return request.getfixturevalue("tenancy" if request.param == "sqlite" else "replicated")


@pytest.fixture(scope="module", params=ENGINES)
def shared(request: pytest.FixtureRequest, postgres: Postgres) -> Iterator[Tenancy]:
    """With many teams, for all of a module's tests."""
    with installed(postgres if request.param == "postgres" else None) as services:
        services.serve(ALL_TEAMS)
        yield services


@pytest.fixture
def we(shared: Tenancy) -> Members:
    return shared.new_team()


@pytest.fixture
def gate(scratch: Scratch) -> Iterator[Gate]:
    with Gate(scratch.work) as closed:
        yield closed


@pytest.fixture(scope="session")
def ours(tmp_path_factory: pytest.TempPathFactory) -> Authority:
    return Authority(tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="session")
def theirs(tmp_path_factory: pytest.TempPathFactory) -> Authority:
    """An authority that no service trusts."""
    return Authority(tmp_path_factory.mktemp("theirs"))
