-- Ranges keep a plan's first and last pages from scanning the rows of other plans.

-- name: cell_range
SELECT min((SELECT id FROM ledger.cells WHERE (lane_id, id) > (lanes.id, 0) AND lanes.last_cell_id > 0
            ORDER BY lane_id, id LIMIT 1)),
       max(last_cell_id)
FROM ledger.lanes WHERE plan_id = $1

-- name: attempt_range
SELECT min(first_attempt_id), max(last_attempt_id) FROM ledger.lanes WHERE plan_id = $1

-- name: audit_range
SELECT min(first_audit_id), max(last_audit_id) FROM ledger.contrasts WHERE plan_id = $1

-- name: request
SELECT public.request_bytes(attempt_id) FROM public.attempts WHERE plan = $1 AND attempt_id = $2

-- name: response
SELECT response_body FROM public.attempts WHERE plan = $1 AND attempt_id = $2
