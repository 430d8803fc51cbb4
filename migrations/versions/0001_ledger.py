"""The ledger's tables, guards and views."""

from pathlib import Path

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "attempts",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("cell_id", sa.BigInteger(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("provider_id", sa.Integer(), nullable=False),
        sa.Column("worker_id", sa.Integer(), nullable=False),
        sa.Column("sha256", sa.LargeBinary(), nullable=False),
        sa.Column("pieces", sa.ARRAY(sa.BigInteger()), nullable=False),
        sa.Column("reserved_usd", sa.Numeric(), nullable=True),
        sa.Column("price", postgresql.JSONB(astext_type=sa.Text()), nullable=True),
        sa.Column("batch_id", sa.Integer(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("cell_id", "number"),
        schema="ledger",
    )
    op.create_table(
        "audits",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("first_cell_id", sa.BigInteger(), nullable=False),
        sa.Column("second_cell_id", sa.BigInteger(), nullable=False),
        sa.Column("contrast_id", sa.Integer(), nullable=False),
        sa.Column("first_sha256", sa.LargeBinary(), nullable=False),
        sa.Column("second_sha256", sa.LargeBinary(), nullable=False),
        sa.Column("first_spans", sa.Text(), nullable=False),
        sa.Column("second_spans", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("contrast_id", "first_cell_id"),
        schema="ledger",
    )
    op.create_table(
        "cells",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("item_id", sa.BigInteger(), nullable=False),
        sa.Column("schema_text_id", sa.BigInteger(), nullable=True),
        sa.Column("lane_id", sa.Integer(), nullable=False),
        sa.Column("arm_id", sa.Integer(), nullable=False),
        sa.Column("repeat", sa.Integer(), nullable=False),
        sa.Column("size_bytes", sa.Integer(), nullable=False),
        sa.Column("estimated_tokens", sa.Integer(), nullable=False),
        sa.Column(
            "sha256", sa.LargeBinary(), nullable=True, comment="null in an imported plan, whose cells have no pieces"
        ),
        sa.Column(
            "pieces", sa.ARRAY(sa.BigInteger()), nullable=False, comment="the texts that, joined, are the request"
        ),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("item_id", "repeat", "lane_id", "arm_id"),
        schema="ledger",
        comment="Ids rise in sending order.",
    )
    op.create_index("cells_of_arm", "cells", ["arm_id", "lane_id", "id"], unique=False, schema="ledger")
    op.create_index(
        "cells_of_repeat",
        "cells",
        ["repeat", "lane_id", "id"],
        unique=False,
        schema="ledger",
        postgresql_where=sa.text("repeat > 1"),
    )
    op.create_index("cells_queue", "cells", ["lane_id", "id"], unique=False, schema="ledger")
    op.create_table(
        "flights",
        sa.Column("attempt_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("cell_id", sa.BigInteger(), nullable=False),
        sa.Column("deadline", sa.DateTime(timezone=True), nullable=False),
        sa.Column("provider_id", sa.Integer(), nullable=False),
        sa.Column("worker_id", sa.Integer(), nullable=False),
        sa.Column(
            "is_current",
            sa.Boolean(),
            nullable=False,
            comment="false once the cell was accepted or corrected meanwhile",
        ),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("batch_id", sa.Integer(), server_default="0", nullable=False),
        sa.PrimaryKeyConstraint("attempt_id"),
        schema="ledger",
        comment="Attempts that hold a slot.",
    )
    op.create_index("flights_batch", "flights", ["batch_id"], unique=False, schema="ledger")
    op.create_index(
        "one_current_flight_a_cell",
        "flights",
        ["cell_id"],
        unique=True,
        schema="ledger",
        postgresql_where=sa.text("is_current"),
    )
    op.create_table(
        "items",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("plan_id", sa.Integer(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(collation="C"), nullable=False),
        sa.Column("sha256", sa.LargeBinary(), nullable=False),
        sa.Column("labels", sa.Text(), nullable=False, comment="the short fields, as JSON"),
        sa.Column(
            "long_fields", sa.Text(), nullable=True, comment="the other fields, as JSON with %s for each of long_texts"
        ),
        sa.Column("long_texts", sa.ARRAY(sa.BigInteger()), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("plan_id", "key"),
        schema="ledger",
    )
    op.create_table(
        "pipelines",
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("version", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("document", sa.LargeBinary(), nullable=False, comment="JSON that the ledger does not read"),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("name", "version"),
        schema="ledger",
    )
    op.create_table(
        "plans",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("spec", sa.LargeBinary(), nullable=False, comment="the plan less its items, as JSON"),
        sa.Column("sha256", sa.LargeBinary(), nullable=False),
        sa.Column("origin", sa.Text(), server_default="submitted", nullable=False),
        sa.Column("budget_usd", sa.Numeric(), nullable=True),
        sa.Column("hold", sa.Text(), nullable=True),
        sa.Column("hold_reason", sa.Text(), nullable=True, comment="for a hold by the budget"),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.CheckConstraint("hold IN ('paused', 'budget', 'cancelled')", name="plans_hold"),
        sa.CheckConstraint("origin IN ('submitted', 'imported', 'decision')", name="plans_origin"),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
        schema="ledger",
    )
    op.create_table(
        "provider_totals",
        sa.Column("provider_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("outcome", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("attempts", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("cost_usd", sa.Numeric(), server_default="0", nullable=False),
        sa.PrimaryKeyConstraint("provider_id", "outcome"),
        schema="ledger",
        comment="Prometheus's counters: deleting or restoring a plan leaves them alone.",
    )
    op.create_table(
        "providers",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("protocol", sa.Text(), nullable=False),
        sa.Column("base_url", sa.Text(), nullable=False),
        sa.Column("config", sa.Text(), nullable=False, comment="the providers file's entry, as JSON"),
        sa.Column("quota", sa.Text(), server_default="{}", nullable=False, comment="pace, slots and health, as JSON"),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name", "protocol", "base_url"),
        schema="ledger",
    )
    op.create_table(
        "setbacks",
        sa.Column("cell_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("lane_id", sa.Integer(), nullable=False),
        sa.Column("arm_id", sa.Integer(), nullable=False),
        sa.Column(
            "due_at", sa.DateTime(timezone=True), nullable=True, comment="null while the cell is in flight or failed"
        ),
        sa.Column("is_failed", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("attempts", sa.Integer(), server_default="0", nullable=False),
        sa.Column("spent", sa.Integer(), server_default="0", nullable=False),
        sa.Column("unknowns", sa.Integer(), server_default="0", nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("cell_id"),
        schema="ledger",
        comment="Cells that have had their first turn and are not accepted.",
    )
    op.create_index(
        "setbacks_due",
        "setbacks",
        ["lane_id", "due_at"],
        unique=False,
        schema="ledger",
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_index(
        "setbacks_failed", "setbacks", ["lane_id"], unique=False, schema="ledger", postgresql_where=sa.text("is_failed")
    )
    op.create_table(
        "texts",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("sha256", sa.LargeBinary(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        schema="ledger",
    )
    op.create_index("texts_sha256", "texts", ["sha256"], unique=False, schema="ledger")
    op.create_table(
        "workers",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("session_name", sa.Text(), nullable=False, comment="the application_name of its connections"),
        sa.Column("plan_id", sa.Integer(), nullable=True, comment="set if it works for one plan only"),
        sa.Column("provider_ids", sa.ARRAY(sa.Integer()), nullable=False),
        sa.Column("heartbeat_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        schema="ledger",
    )
    op.create_table(
        "arms",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("plan_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("prompt", sa.Text(), nullable=True),
        sa.Column("labels", postgresql.JSONB(astext_type=sa.Text()), nullable=False),
        sa.ForeignKeyConstraint(
            ["plan_id"],
            ["ledger.plans.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("plan_id", "name"),
        schema="ledger",
    )
    op.create_table(
        "contrasts",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("plan_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("arms", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("may_differ", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("pairs", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("first_audit_id", sa.BigInteger(), nullable=True),
        sa.Column("last_audit_id", sa.BigInteger(), nullable=True),
        sa.ForeignKeyConstraint(
            ["plan_id"],
            ["ledger.plans.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("plan_id", "name"),
        schema="ledger",
    )
    op.create_table(
        "lanes",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("plan_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("provider_id", sa.Integer(), nullable=True, comment="null in an imported plan"),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("max_attempts", sa.Integer(), nullable=False),
        sa.Column("priority", sa.Integer(), server_default="0", nullable=False),
        sa.Column("is_batch", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("price", sa.Text(), nullable=True, comment="as JSON; set when the plan is submitted"),
        sa.Column("claimed_through", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("last_cell_id", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("first_attempt_id", sa.BigInteger(), nullable=True),
        sa.Column("last_attempt_id", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column(
            "has_budget",
            sa.Boolean(),
            server_default="false",
            nullable=False,
            comment="here, so that the lane's lock covers it",
        ),
        sa.Column("committed_usd", sa.Numeric(), server_default="0", nullable=False),
        sa.Column("short_at", sa.DateTime(timezone=True), nullable=True, comment="when it last waited for money"),
        sa.Column("rejections_left", sa.Integer(), server_default="5", nullable=False),
        sa.Column("rejection", sa.Text(), nullable=True),
        sa.Column("unfinished", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("is_open", sa.Boolean(), sa.Computed("unfinished > 0", persisted=True), nullable=True),
        sa.Column("recent_cells", sa.Double(), server_default="0", nullable=False),
        sa.Column("recent_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("busy_since", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(
            ["plan_id"],
            ["ledger.plans.id"],
        ),
        sa.ForeignKeyConstraint(
            ["provider_id"],
            ["ledger.providers.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("plan_id", "name"),
        schema="ledger",
        comment="A plan's model. Its cells above claimed_through are the queue.",
    )
    op.create_index(
        "lanes_open", "lanes", ["provider_id"], unique=False, schema="ledger", postgresql_where=sa.text("is_open")
    )
    op.create_table(
        "outcomes",
        sa.Column("attempt_id", sa.BigInteger(), nullable=True, comment="null for an imported answer"),
        sa.Column("cell_id", sa.BigInteger(), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("http_status", sa.Integer(), nullable=True),
        sa.Column("input_tokens", sa.Integer(), nullable=True),
        sa.Column("cached_tokens", sa.Integer(), nullable=True),
        sa.Column("cache_write_tokens", sa.Integer(), nullable=True),
        sa.Column("output_tokens", sa.Integer(), nullable=True),
        sa.Column("reasoning_tokens", sa.Integer(), nullable=True),
        sa.Column("is_redacted", sa.Boolean(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("finish_reason", sa.Text(), nullable=True),
        sa.Column("served_model", sa.Text(), nullable=True),
        sa.Column("request_id", sa.Text(), nullable=True),
        sa.Column("cost_usd", sa.Numeric(), nullable=True),
        sa.Column("body", sa.LargeBinary(), nullable=True),
        sa.Column("text", sa.Text(), nullable=True),
        sa.Column("answer", postgresql.JSONB(astext_type=sa.Text()), nullable=True),
        sa.CheckConstraint(
            "outcome IN ('accepted', 'invalid', 'truncated', 'refused', 'rejected', 'throttled', 'account_error', 'server_error', 'timeout', 'network_error', 'unknown', 'superseded')",
            name="outcomes_closed_set",
        ),
        sa.ForeignKeyConstraint(
            ["attempt_id"],
            ["ledger.attempts.id"],
        ),
        sa.UniqueConstraint("attempt_id"),
        schema="ledger",
    )
    op.create_index(
        "one_acceptance_a_cell",
        "outcomes",
        ["cell_id"],
        unique=True,
        schema="ledger",
        postgresql_where=sa.text("outcome = 'accepted'"),
    )
    op.create_index(
        "outcomes_not_accepted",
        "outcomes",
        ["outcome", "attempt_id"],
        unique=False,
        schema="ledger",
        postgresql_where=sa.text("outcome <> 'accepted'"),
    )
    op.create_table(
        "pauses",
        sa.Column("provider_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("model", sa.Text(), nullable=False, comment="empty for the whole provider"),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("paused_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.ForeignKeyConstraint(
            ["provider_id"],
            ["ledger.providers.id"],
        ),
        sa.PrimaryKeyConstraint("provider_id", "model"),
        schema="ledger",
    )
    op.create_table(
        "rescues",
        sa.Column("attempt_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("rescued_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("error", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["attempt_id"],
            ["ledger.attempts.id"],
        ),
        sa.PrimaryKeyConstraint("attempt_id"),
        schema="ledger",
        comment="Attempts given up as unknown. An outcome may still follow, and then counts instead.",
    )
    op.create_table(
        "batches",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("lane_id", sa.Integer(), nullable=False),
        sa.Column("provider_id", sa.Integer(), nullable=False),
        sa.Column("tag", sa.Text(), nullable=False, comment="by which the provider's copy is found after a crash"),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("lines", sa.Integer(), nullable=False),
        sa.Column("estimated_tokens", sa.BigInteger(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("remote_id", sa.Text(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("worker_id", sa.Integer(), nullable=True, comment="who has it in hand"),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.CheckConstraint(
            "state IN ('recorded', 'sending', 'lost', 'validating', 'submitted', 'cancelling', 'ended')",
            name="batches_state",
        ),
        sa.ForeignKeyConstraint(
            ["lane_id"],
            ["ledger.lanes.id"],
        ),
        sa.ForeignKeyConstraint(
            ["provider_id"],
            ["ledger.providers.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
        schema="ledger",
    )
    op.create_index("batches_of_lane", "batches", ["lane_id"], unique=False, schema="ledger")
    op.create_index(
        "batches_open",
        "batches",
        ["provider_id"],
        unique=False,
        schema="ledger",
        postgresql_where=sa.text("state <> 'ended'"),
    )
    op.create_table(
        "outcome_totals",
        sa.Column("lane_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("arm_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("provider_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("outcome", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("attempts", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("late", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("cost_usd", sa.Numeric(), server_default="0", nullable=False),
        sa.Column("unknown_costs", sa.BigInteger(), server_default="0", nullable=False),
        sa.ForeignKeyConstraint(
            ["arm_id"],
            ["ledger.arms.id"],
        ),
        sa.ForeignKeyConstraint(
            ["lane_id"],
            ["ledger.lanes.id"],
        ),
        sa.PrimaryKeyConstraint("lane_id", "arm_id", "provider_id", "outcome"),
        schema="ledger",
        comment="`late` attempts are also among the unknown ones, as totals only rise.",
    )
    op.create_table(
        "served_models",
        sa.Column("lane_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("served_model", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("accepted", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("first_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["lane_id"],
            ["ledger.lanes.id"],
        ),
        sa.PrimaryKeyConstraint("lane_id", "served_model"),
        schema="ledger",
    )
    op.create_table(
        "tallies",
        sa.Column("lane_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("arm_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("planned", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("running", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("accepted", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("failed", sa.BigInteger(), server_default="0", nullable=False),
        sa.CheckConstraint(
            "least(running, accepted, failed) >= 0 AND running + accepted + failed <= planned", name="tallies_add_up"
        ),
        sa.ForeignKeyConstraint(
            ["arm_id"],
            ["ledger.arms.id"],
        ),
        sa.ForeignKeyConstraint(
            ["lane_id"],
            ["ledger.lanes.id"],
        ),
        sa.PrimaryKeyConstraint("lane_id", "arm_id"),
        schema="ledger",
    )
    for statement in Path(__file__).with_name("0001_views.sql").read_text().split(";\n\n"):
        op.get_bind().exec_driver_sql(statement)
