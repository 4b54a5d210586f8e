-- This only adds, so that a process of an earlier format that is still running goes on working.

-- The epochs at which a run's tags were last written, and its words were all in the index; and how far those go.
ALTER TABLE runs ADD COLUMN tagged_epoch BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN indexed_epoch BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN indexed_cursor BIGINT NOT NULL DEFAULT 0;
CREATE INDEX runs_untagged ON runs (id) WHERE tagged_epoch <> epoch;
CREATE INDEX runs_unindexed ON runs (id) WHERE indexed_epoch <> epoch;

-- What a list is narrowed by: the hash of a run's model, its owner, its batch or one of its labels.
CREATE TABLE run_tags (
    tag TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    PRIMARY KEY (tag, created_ms, run_id)
);
CREATE INDEX run_tags_by_run ON run_tags (run_id);

-- A part of a run's words. The high bits of its id are the run's created_ms, so its key gives the newest first.
CREATE TABLE passages (
    id BIGINT PRIMARY KEY,
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    words TEXT NOT NULL
);
CREATE INDEX passages_by_run ON passages (run_id);
-- Every search reads the whole pending list, so that is kept short.
CREATE INDEX passages_by_word ON passages USING gin (string_to_array(words, ' ')) WITH (gin_pending_list_limit = 256);

-- What users have told runs that were under way. A run counts how many it has taken.
CREATE TABLE messages (
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    seq BIGINT NOT NULL,
    request_key TEXT NOT NULL,
    -- An event, in JSON.
    body TEXT NOT NULL,
    PRIMARY KEY (run_id, seq),
    UNIQUE (run_id, request_key)
);

CREATE TABLE batches (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    owner TEXT NOT NULL,
    model TEXT NOT NULL,
    opened_ms BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    -- In US dollars. NULL if it has no cap.
    max_cost DOUBLE PRECISION,
    -- A JSON list.
    task_ids TEXT NOT NULL
);
CREATE INDEX batches_by_name ON batches (name);

-- Every run that a batch has had.
CREATE TABLE batch_runs (
    run_id TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    batch_id TEXT NOT NULL,
    cost DOUBLE PRECISION NOT NULL,
    -- The attempt whose result it is. 0 if it is that of none.
    attempt BIGINT NOT NULL DEFAULT 0,
    task_id TEXT NOT NULL DEFAULT '',
    is_retry BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX batch_runs_by_attempt ON batch_runs (batch_id, task_id, attempt);
