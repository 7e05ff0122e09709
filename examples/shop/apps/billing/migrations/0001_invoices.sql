CREATE TABLE invoices (
    order_id       INTEGER PRIMARY KEY,
    paid_cents     INTEGER NOT NULL,
    refunded_cents INTEGER NOT NULL DEFAULT 0,
    -- A rule that matters is held here, where no prompt can talk its way past it.
    CONSTRAINT refund_within_amount_paid CHECK (refunded_cents <= paid_cents)
);

CREATE TABLE refunds (
    order_id  INTEGER NOT NULL REFERENCES invoices (order_id),
    cents     INTEGER NOT NULL,
    reason    TEXT    NOT NULL,
    issued_by TEXT    NOT NULL
);
