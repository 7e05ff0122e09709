CREATE TABLE products (
    sku   TEXT    PRIMARY KEY,
    name  TEXT    NOT NULL,
    cents INTEGER NOT NULL,
    stock INTEGER NOT NULL CHECK (stock >= 0)
);
