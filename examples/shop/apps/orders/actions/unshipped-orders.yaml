description: List the orders that are still being packed, the oldest first.
readOnly: true
sql: SELECT id, item, placed_on FROM orders WHERE status = 'packing' ORDER BY placed_on LIMIT 50
