description: List the latest orders of all customers.
readOnly: true
chatUI: data-table
sql: SELECT id, item, customer, status, placed_on FROM orders ORDER BY placed_on DESC LIMIT 50
