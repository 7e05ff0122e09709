CREATE TABLE orders (
    id        INTEGER PRIMARY KEY,
    customer  TEXT NOT NULL,
    item      TEXT NOT NULL,
    status    TEXT NOT NULL CHECK (status IN ('packing', 'shipped', 'delivered', 'canceled')),
    placed_on TEXT NOT NULL
);

CREATE INDEX orders_of_customer ON orders (customer, placed_on);

CREATE TABLE shipments (
    order_id INTEGER PRIMARY KEY REFERENCES orders (id),
    carrier  TEXT NOT NULL,
    tracking TEXT NOT NULL,
    due_on   TEXT NOT NULL
);
