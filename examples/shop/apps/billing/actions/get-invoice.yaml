description: Show what was paid for an order, and how much has been refunded.
readOnly: true
input:
  order: integer
sql: SELECT order_id, paid_cents, refunded_cents FROM invoices WHERE order_id = :order
