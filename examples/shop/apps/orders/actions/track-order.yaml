description: Find where one order is. Gives no rows if there is no such order.
readOnly: true
input:
  order: { type: integer, description: The order's number }
sql: |
  SELECT id, customer, item, status,
         CASE status
           WHEN 'shipped' THEN 'has shipped with ' || carrier || ', tracking number ' || tracking || ', and is due on ' || due_on
           WHEN 'packing' THEN 'is being packed'
           ELSE 'was ' || status
         END AS whereabouts
  FROM orders LEFT JOIN shipments ON order_id = id
  WHERE id = :order
