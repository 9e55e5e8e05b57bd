-- Version 1 of the review store. Never change this file: a later version is a new file that migrates from this one.

CREATE TABLE taxonomy (digest TEXT NOT NULL, labels INTEGER NOT NULL);

-- A job is a file that someone brought. Sorting divides its documents into those filed and those that wait.
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    created TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ')),
    reading TEXT NOT NULL CHECK (json_valid(reading)),  -- The options with which the file is read
    notes TEXT NOT NULL CHECK (json_valid(notes)),      -- What the reader said about it
    precision REAL NOT NULL,
    refusal TEXT,                                       -- Why that precision cannot be promised
    sorted_by TEXT NOT NULL DEFAULT '',                 -- The model and precision behind the first `sorted` rows
    sorted INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE files (job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE, content BLOB NOT NULL);

CREATE TABLE documents (
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    row INTEGER NOT NULL,
    state TEXT NOT NULL DEFAULT 'new' CHECK (state IN ('new', 'filed', 'waiting', 'reviewed')),
    place INTEGER NOT NULL,                             -- In the queue. Skipping moves a document to the end
    revision INTEGER NOT NULL DEFAULT 0,                -- The id of its latest entry in `history`
    questions INTEGER NOT NULL DEFAULT 0,
    confirmed INTEGER NOT NULL DEFAULT 0,               -- Whether a person said that `scores` has all its labels
    steps TEXT NOT NULL DEFAULT '[]' CHECK (json_valid(steps)),              -- [label, reply, whether it was asked]
    scores TEXT NOT NULL DEFAULT 'null' CHECK (json_valid(scores)),          -- Its labels after those steps
    prediction TEXT NOT NULL DEFAULT 'null' CHECK (json_valid(prediction)),  -- As `predict --precision` gives it
    name TEXT NOT NULL,
    content TEXT NOT NULL CHECK (json_valid(content)),  -- {"text", "pair"} or {"indices", "values"}
    PRIMARY KEY (job, row)
);
CREATE INDEX queue ON documents (job, state, place);
CREATE INDEX touched ON documents (job, row) WHERE revision > 0;

-- What each action replaced, so that it can be undone.
CREATE TABLE history (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    row INTEGER NOT NULL,
    reviewer TEXT NOT NULL,
    created TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ')),
    replaced TEXT NOT NULL CHECK (json_valid(replaced))
);
CREATE INDEX by_reviewer ON history (job, reviewer, id);

-- Counting a large job on every key press would be too slow.
CREATE TABLE tallies (
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    state TEXT NOT NULL,
    documents INTEGER NOT NULL,
    questions INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (job, state)
);
CREATE TRIGGER tally AFTER UPDATE OF state, questions ON documents BEGIN
    UPDATE tallies SET documents = documents - 1, questions = questions - old.questions
        WHERE job = old.job AND state = old.state;
    UPDATE tallies SET documents = documents + 1, questions = questions + new.questions
        WHERE job = new.job AND state = new.state;
END;

-- The models that updates made, each a run folder beside the store. If none is chosen, the served run answers.
CREATE TABLE models (
    version INTEGER PRIMARY KEY,
    run TEXT NOT NULL,                                  -- The checksum of the run that it was made from
    created TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ')),
    chosen INTEGER NOT NULL DEFAULT 0,
    report TEXT NOT NULL CHECK (json_valid(report))
);
