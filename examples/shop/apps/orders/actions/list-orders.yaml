description: List a customer's orders, the newest first.
readOnly: true
input:
  customer: { type: string, description: The customer's email }
sql: SELECT id, item, status, placed_on FROM orders WHERE customer = lower(:customer) ORDER BY placed_on DESC LIMIT 20
