description: Refund all or part of an order.
# Neither readOnly nor idempotent, so a call that a crash interrupts is never run again.
needsApproval: input.cents > 2000
approval:
  by: [group:finance]
  expires: 72h
input:
  order: integer
  cents: { type: integer, minimum: 1 }
  reason: string
sql: |
  UPDATE invoices SET refunded_cents = refunded_cents + :cents WHERE order_id = :order;
  INSERT INTO refunds (order_id, cents, reason, issued_by) VALUES (:order, :cents, :reason, :user_email)
  RETURNING order_id, cents, issued_by
