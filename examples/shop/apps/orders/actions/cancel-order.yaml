description: Cancel an order. Gives no rows if it has shipped or does not exist.
# Canceling twice is the same as canceling once, so after a crash it is simply run again.
idempotent: true
input:
  order: integer
sql: UPDATE orders SET status = 'canceled' WHERE id = :order AND status IN ('packing', 'canceled') RETURNING id, status
