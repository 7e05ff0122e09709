description: Chart how many of each product are in stock.
readOnly: true
chatUI: { renderer: data-chart, title: Units in stock }
sql: SELECT name AS product, stock FROM products ORDER BY stock DESC
