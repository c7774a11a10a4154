-- Times are RFC 3339 in UTC, to the microsecond. A `body` is JSON, with `stack_id` where a record has `stack`.

CREATE TABLE chains (
    id TEXT NOT NULL UNIQUE,
    time TEXT NOT NULL,
    incident TEXT NOT NULL,
    -- Whether it is the last word on its incident.
    latest INTEGER NOT NULL,
    state TEXT NOT NULL,
    -- For an incident that was open when its daemon was killed: the time of that daemon's last record.
    interrupted TEXT,
    started TEXT NOT NULL,
    severity TEXT NOT NULL,
    symptom TEXT NOT NULL,
    cause TEXT NOT NULL,
    lost_ms INTEGER NOT NULL,
    explained_ms INTEGER NOT NULL,
    host TEXT NOT NULL,
    pid INTEGER NOT NULL,
    comm TEXT NOT NULL,
    job TEXT,
    rank INTEGER,
    user TEXT,
    culprit_pid INTEGER,
    culprit_comm TEXT,
    summary TEXT NOT NULL,
    advice TEXT NOT NULL,
    labels TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX chains_by_time ON chains (time);
CREATE INDEX chains_by_incident ON chains (incident, latest);
-- Ranking reads nothing but this.
CREATE INDEX chains_by_loss ON chains (lost_ms, time, started, state, interrupted, pid, job, host, cause, latest) WHERE latest;

-- Every other record. Each kind is in order of time, so that adding and pruning touch few pages.
CREATE TABLE entries (
    merged INTEGER NOT NULL,
    kind TEXT NOT NULL,
    time TEXT NOT NULL,
    id BLOB NOT NULL,
    subject INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (merged, kind, time, id)
) WITHOUT ROWID;

-- These two are interned. Each `_until` is a time after which no record of that sort refers to the row.
CREATE TABLE stacks (
    id INTEGER PRIMARY KEY,
    hash BLOB NOT NULL UNIQUE,
    detail_until TEXT NOT NULL DEFAULT '',
    merged_until TEXT NOT NULL DEFAULT '',
    chains_until TEXT NOT NULL DEFAULT '',
    body TEXT NOT NULL
);
-- A record's `host`, `labels` and `process`.
CREATE TABLE subjects (
    id INTEGER PRIMARY KEY,
    hash BLOB NOT NULL UNIQUE,
    detail_until TEXT NOT NULL DEFAULT '',
    merged_until TEXT NOT NULL DEFAULT '',
    chains_until TEXT NOT NULL DEFAULT '',
    body TEXT NOT NULL,
    host TEXT AS (body ->> 'host') STORED,
    pid INTEGER AS (body ->> '$.process.pid') STORED,
    comm TEXT AS (body ->> '$.process.comm') STORED,
    job TEXT AS (body ->> '$.process.job') STORED,
    rank INTEGER AS (body ->> '$.process.rank') STORED,
    user TEXT AS (body ->> '$.process.user') STORED
);

-- The run of the daemon that wrote last.
CREATE TABLE writer (run TEXT NOT NULL);
INSERT INTO writer VALUES ('');

CREATE VIEW incidents AS
SELECT incident, state, started, time, interrupted, severity, symptom, cause, lost_ms, explained_ms,
    host, pid, comm, job, rank, user, culprit_pid, culprit_comm, summary, advice, id AS chain
FROM chains WHERE latest;

CREATE VIEW links AS
SELECT chains.id AS chain, incident, link.key AS position, link.value ->> 'pid' AS pid, link.value ->> 'tid' AS tid,
    link.value ->> 'comm' AS comm, link.value ->> 'state' AS state, link.value ->> 'ms' AS ms,
    link.value ->> 'bytes' AS bytes, link.value ->> 'detail' AS detail, link.value ->> 'stack_id' AS stack_id
FROM chains, json_each(body, '$.links') AS link;

CREATE VIEW frames AS
SELECT stacks.id AS stack_id, frame.key AS depth, frame.value ->> 'function' AS function,
    frame.value ->> 'module' AS module, frame.value ->> 'file' AS file, frame.value ->> 'line' AS line
FROM stacks, json_each(body) AS frame;

CREATE VIEW records AS
SELECT time, kind, lower(hex(entries.id)) AS id, merged, host, pid, comm, job, rank, user,
    subjects.body -> 'process' AS process, subjects.body -> 'labels' AS labels, entries.body
FROM entries CROSS JOIN subjects ON subjects.id = subject
WHERE merged IN (0, 1);

CREATE VIEW job_health AS
SELECT time, merged, host, pid, comm, job, rank, body ->> 'interval_ns' AS interval_ns, body ->> 'step_rate' AS step_rate,
    body ->> 'status' AS status, body ->> 'step' AS step, body ->> 'phase' AS phase,
    body ->> 'waiting_ns' AS waiting_ns, body -> 'states_ns' AS states_ns
FROM records WHERE kind = 'job_health';

CREATE VIEW cuda_calls AS
SELECT time, merged, host, pid, comm, job, rank, body ->> 'api' AS api, body ->> 'function' AS function,
    body ->> 'interval_ns' AS interval_ns, body ->> 'calls' AS calls, body ->> 'errors' AS errors,
    body ->> '$.latency.sum_ns' AS sum_ns, body ->> 'coverage' AS coverage
FROM records WHERE kind = 'cuda_calls';

CREATE VIEW cuda_call AS
SELECT time, merged, host, pid, comm, job, rank, body ->> 'tid' AS tid, body ->> 'api' AS api, body ->> 'function' AS function,
    body ->> 'class' AS class, body ->> 'reason' AS reason, body ->> 'duration_ns' AS duration_ns,
    body ->> 'result' AS result, body -> 'arguments' AS arguments, body ->> 'stack_id' AS stack_id
FROM records WHERE kind = 'cuda_call';

CREATE VIEW gpu_memory AS
SELECT time, merged, host, pid, comm, job, rank, body ->> 'api' AS api, body ->> 'memory' AS memory, body ->> 'device' AS device,
    body ->> 'live_bytes' AS live_bytes, body ->> 'alloc_bytes' AS alloc_bytes, body ->> 'alloc_calls' AS alloc_calls,
    body ->> 'free_bytes' AS free_bytes, body ->> 'free_calls' AS free_calls
FROM records WHERE kind = 'gpu_memory';

CREATE VIEW gpu AS
SELECT time, merged, host, body ->> 'uuid' AS uuid, body ->> 'index' AS device, body ->> 'utilization' AS utilization,
    body ->> 'memory_used_bytes' AS memory_used_bytes, body ->> 'power_watts' AS power_watts,
    body ->> 'temperature_celsius' AS temperature_celsius, body ->> 'sm_clock_mhz' AS sm_clock_mhz,
    body -> 'throttle_reasons' AS throttle_reasons
FROM records WHERE kind = 'gpu';

CREATE VIEW profile_samples AS
SELECT time, merged, host, pid, comm, job, rank, body ->> 'type' AS type, body ->> 'api' AS api, body ->> 'memory' AS memory,
    sample.value ->> 'stack_id' AS stack_id, sample.value ->> 'value' AS value
FROM records, json_each(body, '$.samples') AS sample WHERE kind = 'profile';
