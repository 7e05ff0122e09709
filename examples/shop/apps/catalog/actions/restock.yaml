description: Add a delivery to a product's stock.
# For the warehouse's scripts. No model is told of it.
agentTool: false
allow: [ops@example.com]
input:
  sku: string
  count: { type: integer, minimum: 1 }
sql: UPDATE products SET stock = stock + :count WHERE sku = :sku RETURNING sku, stock
