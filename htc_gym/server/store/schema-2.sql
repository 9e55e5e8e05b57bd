-- Version 2 of the review store. Never change this file. `text_hash` is in database.py.

ALTER TABLE jobs ADD failure TEXT;                        -- Why sorting gave up on it
ALTER TABLE jobs ADD starts INTEGER NOT NULL DEFAULT 0;   -- How often sorting has begun, and been killed or not ended
ALTER TABLE jobs ADD deleted INTEGER NOT NULL DEFAULT 0;  -- If so, only its answered documents are left, to learn from

-- Each of a document's `steps` may now have a fourth item: whether labels that were given later overrule it.
ALTER TABLE documents ADD hash INTEGER;                         -- The same for copies of a text. Null for a blank one
ALTER TABLE documents ADD answered INTEGER NOT NULL DEFAULT 0;  -- Whether it is confirmed, or has a yes or a no
ALTER TABLE documents ADD drawn INTEGER NOT NULL DEFAULT 0;     -- Whether it waits only as part of the random sample
UPDATE documents SET
    hash = text_hash(content),
    answered = confirmed OR EXISTS (SELECT 1 FROM json_each(steps) WHERE json_extract(value, '$[1]') IS NOT NULL);

DROP INDEX touched;
CREATE INDEX answered ON documents (job, revision) WHERE answered;
CREATE INDEX copies ON documents (hash);
CREATE INDEX confirmed_copies ON documents (hash) WHERE confirmed;

-- Why a run's last update gave no version. The row is written when the update starts, in case the server is killed.
CREATE TABLE failed_updates (run TEXT PRIMARY KEY, message TEXT NOT NULL);

-- What language models chose: about the jobs' texts, and about the run's labelled documents, which measure them.
CREATE TABLE llm_answers (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,                                 -- The language model's
    hash INTEGER NOT NULL,                              -- The text's
    offered TEXT NOT NULL CHECK (json_valid(offered)),  -- Label ids
    chosen TEXT NOT NULL CHECK (json_valid(chosen)),
    time INTEGER NOT NULL,                              -- Seconds since 1970
    UNIQUE (hash, name)
);
