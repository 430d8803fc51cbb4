-- lz4 is many times faster than the default on large texts, but not every server is built with it.
DO $$
BEGIN
    ALTER TABLE ledger.texts ALTER body SET COMPRESSION lz4;
    ALTER TABLE ledger.outcomes
        ALTER body SET COMPRESSION lz4, ALTER text SET COMPRESSION lz4, ALTER answer SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END $$;

-- Every call leaves a dead row here, and truncating would lock out the workers.
ALTER TABLE ledger.flights SET (
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = false
);

CREATE FUNCTION ledger.refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'DELETE' AND current_setting('callsheet.deleting_plan', true) = 'on' THEN
        RETURN NULL;
    END IF;
    RAISE EXCEPTION 'ledger.% is insert-only', TG_TABLE_NAME USING ERRCODE = 'restrict_violation';
END $$;

CREATE TRIGGER insert_only BEFORE UPDATE OR DELETE OR TRUNCATE ON ledger.texts
    EXECUTE FUNCTION ledger.refuse_change();

CREATE TRIGGER insert_only BEFORE UPDATE OR DELETE OR TRUNCATE ON ledger.attempts
    EXECUTE FUNCTION ledger.refuse_change();

CREATE TRIGGER insert_only BEFORE UPDATE OR DELETE OR TRUNCATE ON ledger.outcomes
    EXECUTE FUNCTION ledger.refuse_change();

CREATE TRIGGER insert_only BEFORE UPDATE OR DELETE OR TRUNCATE ON ledger.rescues
    EXECUTE FUNCTION ledger.refuse_change();

-- jsonb cannot hold NUL. Escaped backslashes are respelled first, so that only real escapes are replaced.
CREATE FUNCTION ledger.readable(document text) RETURNS jsonb LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN replace(replace(document, E'\\\\', E'\\u005c'), E'\\u0000', E'\\ufffd')::jsonb;

CREATE FUNCTION public.request_bytes(attempt_id bigint) RETURNS bytea LANGUAGE sql STABLE PARALLEL SAFE
SECURITY DEFINER SET search_path = pg_catalog
RETURN (
    SELECT string_agg((SELECT body FROM ledger.texts WHERE id = piece.id), ''::bytea ORDER BY piece.place)
    FROM ledger.attempts, unnest(attempts.pieces) WITH ORDINALITY AS piece (id, place)
    WHERE attempts.id = request_bytes.attempt_id
);

-- It reads with its owner's rights, so only those who are granted it may call it.
REVOKE ALL ON FUNCTION public.request_bytes FROM PUBLIC;

CREATE VIEW public.plans AS
SELECT name AS plan, origin, created_at, budget_usd, ledger.readable(convert_from(spec, 'UTF8')) AS spec
FROM ledger.plans;

CREATE VIEW ledger.named_cells AS
SELECT plans.name AS plan, cells.id AS cell_id, lanes.name AS model, arms.name AS arm,
       items.key COLLATE "default" AS item, cells.repeat,
       arms.labels || ledger.readable(items.labels) AS labels, cells.sha256, plans.hold
FROM ledger.cells
JOIN ledger.lanes ON lanes.id = cells.lane_id
JOIN ledger.plans ON plans.id = lanes.plan_id
LEFT JOIN ledger.arms ON arms.id = cells.arm_id
LEFT JOIN ledger.items ON items.id = cells.item_id;

CREATE VIEW public.cells AS
SELECT plan, c.cell_id, c.model, arm, item, repeat,
       CASE WHEN outcomes.cell_id IS NOT NULL THEN 'accepted'
            WHEN flights.cell_id IS NOT NULL THEN 'running'
            WHEN setbacks.is_failed THEN 'failed'
            WHEN hold = 'cancelled' THEN 'cancelled'
            ELSE 'pending' END AS state,
       labels, encode(c.sha256, 'hex') AS request_sha256,
       setbacks.outcome AS last_outcome, setbacks.error
FROM ledger.named_cells AS c
LEFT JOIN ledger.outcomes ON outcomes.cell_id = c.cell_id AND outcomes.outcome = 'accepted'
LEFT JOIN ledger.flights ON flights.cell_id = c.cell_id AND flights.is_current
LEFT JOIN ledger.setbacks ON setbacks.cell_id = c.cell_id;

CREATE VIEW public.attempts AS
SELECT plan, c.cell_id, c.model, arm, item, repeat,
       attempts.id AS attempt_id, attempts.number, providers.name AS provider, attempts.started_at,
       coalesce(o.finished_at, rescues.rescued_at) AS finished_at,
       coalesce(o.outcome, CASE WHEN rescues.attempt_id IS NOT NULL THEN 'unknown' END) AS outcome,
       CASE WHEN o.attempt_id IS NULL THEN rescues.error ELSE o.error END AS error,
       o.http_status, encode(attempts.sha256, 'hex') AS request_sha256, o.body AS response_body,
       coalesce(o.is_redacted, false) AS redacted, o.served_model, o.input_tokens, o.output_tokens, o.cost_usd,
       o.cached_tokens, o.reasoning_tokens, o.finish_reason, o.request_id, providers.base_url,
       attempts.price, attempts.reserved_usd, o.cache_write_tokens, batches.remote_id AS batch
FROM ledger.attempts
JOIN ledger.named_cells AS c ON c.cell_id = attempts.cell_id
LEFT JOIN ledger.providers ON providers.id = attempts.provider_id
LEFT JOIN ledger.batches ON batches.id = attempts.batch_id
LEFT JOIN ledger.outcomes AS o ON o.attempt_id = attempts.id
LEFT JOIN ledger.rescues ON rescues.attempt_id = attempts.id;

CREATE VIEW public.responses AS
SELECT plan, c.cell_id, model, arm, item, repeat, outcomes.attempt_id, labels, outcomes.text, outcomes.answer,
       outcomes.served_model
FROM ledger.outcomes
JOIN ledger.named_cells AS c ON c.cell_id = outcomes.cell_id
WHERE outcomes.outcome = 'accepted';

CREATE VIEW public.audits AS
SELECT first.plan, contrasts.name AS contrast, first.model, first.item, first.repeat,
       first.sha256 = audits.first_sha256 AND second.sha256 = audits.second_sha256 AS ok,
       encode(audits.first_sha256, 'hex') AS first_sha256, encode(audits.second_sha256, 'hex') AS second_sha256,
       audits.first_spans::jsonb, audits.second_spans::jsonb,
       first.arm AS first_arm, contrasts.arms[2] AS second_arm,
       audits.first_cell_id, audits.second_cell_id, audits.id AS audit_id
FROM ledger.audits
JOIN ledger.contrasts ON contrasts.id = audits.contrast_id
JOIN ledger.named_cells AS first ON first.cell_id = audits.first_cell_id
LEFT JOIN ledger.cells AS second ON second.id = audits.second_cell_id;

CREATE VIEW public.items AS
SELECT plans.name AS plan, items.key COLLATE "default" AS item,
       ledger.readable(items.labels) || coalesce(ledger.readable(format(items.long_fields, VARIADIC ARRAY(
           SELECT (SELECT convert_from(body, 'UTF8') FROM ledger.texts WHERE id = piece.id)
           FROM unnest(items.long_texts) WITH ORDINALITY AS piece (id, place) ORDER BY piece.place
       ))), '{}') AS fields,
       items.position + 1 AS position, ledger.readable(items.labels) AS labels
FROM ledger.items
JOIN ledger.plans ON plans.id = items.plan_id;

CREATE VIEW public.arms AS
SELECT plans.name AS plan, arms.name AS arm, arms.labels, arms.id AS arm_id
FROM ledger.arms
JOIN ledger.plans ON plans.id = arms.plan_id;

CREATE VIEW ledger.ready_lanes AS
SELECT id, plan_id, provider_id, is_batch
FROM ledger.lanes
WHERE is_open AND rejections_left > 0
  AND (SELECT hold IS NULL FROM ledger.plans WHERE id = lanes.plan_id)
  AND NOT EXISTS (SELECT FROM ledger.pauses WHERE provider_id = lanes.provider_id AND model IN ('', lanes.model))
  AND (claimed_through < last_cell_id
       OR (SELECT min(due_at) FROM ledger.setbacks WHERE lane_id = lanes.id) <= statement_timestamp());
