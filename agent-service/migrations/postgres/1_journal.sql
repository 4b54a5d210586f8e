CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    request_key TEXT NOT NULL UNIQUE,
    created_ms BIGINT NOT NULL,
    updated_ms BIGINT NOT NULL DEFAULT 0,
    -- Empty until the run stops.
    outcome TEXT NOT NULL DEFAULT '',
    -- The process, and the drive within it, that may write. A queued run has no owner. Each new holder raises the epoch.
    owner TEXT NOT NULL DEFAULT '',
    holder TEXT NOT NULL DEFAULT '',
    epoch BIGINT NOT NULL DEFAULT 0,
    is_shared BIGINT NOT NULL DEFAULT 0,
    cancelled_by TEXT NOT NULL DEFAULT '',
    last_cursor BIGINT NOT NULL DEFAULT 0,
    pod TEXT NOT NULL DEFAULT '',
    -- A deckhand.v1.Run, so that a list folds no events.
    overview BYTEA NOT NULL DEFAULT ''
);
CREATE INDEX runs_by_age ON runs (created_ms, id);
CREATE INDEX runs_by_outcome ON runs (outcome, created_ms, id);

CREATE TABLE events (
    run_id TEXT NOT NULL,
    seq BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (run_id, seq)
);

CREATE TABLE archives (
    -- Empty until a run claims it.
    run_id TEXT NOT NULL,
    name TEXT NOT NULL,
    seq BIGINT NOT NULL,
    created_ms BIGINT NOT NULL,
    data BYTEA NOT NULL,
    PRIMARY KEY (run_id, name, seq)
);

-- One lease for each process, which covers all the runs that it holds.
CREATE TABLE owners (
    id TEXT PRIMARY KEY,
    expires TIMESTAMPTZ NOT NULL
);
