-- This only adds, so that a process of an earlier format that is still running goes on working.

-- How far the indexes have got: the stage at which a run's tags were written, of which an epoch has one while the run
-- goes on and one once it has stopped; the epoch at which its words were all in; and how far those go.
ALTER TABLE runs ADD COLUMN tagged_stage BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN indexed_epoch BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN indexed_cursor BIGINT NOT NULL DEFAULT 0;
CREATE INDEX runs_untagged ON runs (id) WHERE tagged_stage <> 2 * epoch + CASE WHEN outcome = '' THEN 0 ELSE 1 END;
CREATE INDEX runs_unindexed ON runs (id) WHERE indexed_epoch <> epoch;

-- What a list is narrowed by: the hash of a run's model, its owner, its grade, its batch or one of its labels.
CREATE TABLE run_tags (
    tag TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    PRIMARY KEY (tag, created_ms, run_id)
) WITHOUT ROWID;
CREATE INDEX run_tags_by_run ON run_tags (run_id);

-- A part of a run's words. The high bits of its id are the run's created_ms, so the index gives the newest first.
CREATE TABLE passages (
    id INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE
);
CREATE INDEX passages_by_run ON passages (run_id);
CREATE VIRTUAL TABLE passage_words USING fts5 (words, content = '', contentless_delete = 1, tokenize = 'ascii');
CREATE TRIGGER forget_words AFTER DELETE ON passages BEGIN
    DELETE FROM passage_words WHERE rowid = old.id;
END;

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

-- Each time that a batch was opened. It has results of its own, so that two commands cannot mix theirs.
CREATE TABLE batch_openings (
    id TEXT PRIMARY KEY,
    batch_id TEXT NOT NULL,
    name TEXT NOT NULL,
    owner TEXT NOT NULL,
    model TEXT NOT NULL,
    opened_ms BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    -- In US dollars. NULL if it has no cap.
    max_cost DOUBLE PRECISION,
    -- How many attempts are still to be asked for. At 0, or once one is started, it stands for its batch.
    unasked BIGINT NOT NULL,
    -- A JSON list.
    task_ids TEXT NOT NULL
);
CREATE INDEX openings_by_batch ON batch_openings (batch_id, opened_ms);
CREATE INDEX openings_by_name ON batch_openings (name);

-- Each attempt that has been asked for, and its run if it has one.
CREATE TABLE batch_results (
    opening_id TEXT NOT NULL REFERENCES batch_openings (id) ON DELETE CASCADE,
    task_id TEXT NOT NULL,
    attempt BIGINT NOT NULL,
    run_id TEXT NOT NULL DEFAULT '',
    -- A hash of what the task asks.
    content TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (opening_id, task_id, attempt)
) WITHOUT ROWID;

-- Every run that a batch has had.
CREATE TABLE batch_runs (
    run_id TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    batch_id TEXT NOT NULL,
    cost DOUBLE PRECISION NOT NULL,
    is_retry BIGINT NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE INDEX runs_by_batch ON batch_runs (batch_id);
