-- This only adds, so that a process of an earlier format that is still running goes on with its runs.

ALTER TABLE runs ADD COLUMN team TEXT NOT NULL DEFAULT 'default';
CREATE INDEX runs_by_team ON runs (team, created_ms, id);
ALTER TABLE batch_openings ADD COLUMN team TEXT NOT NULL DEFAULT 'default';

-- Which of its team's places a run has, from 1, if the team has a quota of runs. The index keeps replicas from
-- giving one place twice.
ALTER TABLE runs ADD COLUMN slot BIGINT NOT NULL DEFAULT 0;
CREATE UNIQUE INDEX runs_by_slot ON runs (team, slot) WHERE slot > 0;

-- What teams have spent, in US dollars. Each writer has rows of its own, so that commits do not wait for each other.
CREATE TABLE team_costs (
    team TEXT NOT NULL,
    -- As 2027-01, in UTC.
    month TEXT NOT NULL,
    writer TEXT NOT NULL,
    cost DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (team, month, writer)
);

-- Who did what. It does not refer to `runs`, since it outlives them.
CREATE TABLE audit (
    at_ms BIGINT NOT NULL,
    -- Orders one run's records of one millisecond.
    id TEXT NOT NULL,
    team TEXT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    run_id TEXT NOT NULL,
    detail TEXT NOT NULL,
    PRIMARY KEY (at_ms, id)
);
CREATE INDEX audit_by_team ON audit (team, at_ms, id);
CREATE INDEX audit_by_run ON audit (run_id);

-- The webhooks that have not been delivered yet.
CREATE TABLE deliveries (
    id TEXT NOT NULL,
    -- A hash of the URL, which may hold a secret.
    receiver TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    due_ms BIGINT NOT NULL,
    tries BIGINT NOT NULL,
    -- The run's, as it stopped.
    overview BLOB NOT NULL,
    PRIMARY KEY (receiver, id)
);
CREATE INDEX deliveries_by_time ON deliveries (receiver, due_ms);

-- Who wants or has a run's keyboard. It is theirs while the row is there and its owner, a process, is alive.
CREATE TABLE take_overs (
    run_id TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    id TEXT NOT NULL,
    actor TEXT NOT NULL,
    owner TEXT NOT NULL
);

-- The reply that a model is writing, while a process other than the run's own wants it.
CREATE TABLE drafts (
    run_id TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    wanted_until_ms BIGINT NOT NULL,
    version TEXT NOT NULL DEFAULT '',
    body TEXT NOT NULL DEFAULT ''
);
