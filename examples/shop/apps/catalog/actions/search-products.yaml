description: Find products by part of their name.
readOnly: true
input:
  words: { type: string, minLength: 2 }
  limit: { type: integer, minimum: 1, maximum: 50, default: 10 }
sql: SELECT sku, name, cents, stock FROM products WHERE lower(name) LIKE '%' || lower(:words) || '%' ORDER BY name LIMIT :limit
result: |
  {"products": result.map(p, {
    "sku": p.sku,
    "name": p.name,
    "stock": p.stock,
    "price": "$" + string(p.cents / 100) + "." + string(p.cents % 100 / 10) + string(p.cents % 10)
  })}
