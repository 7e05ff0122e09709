INSERT INTO products (sku, name, cents, stock) VALUES
    ('GRI-01', 'Burr grinder',     12900, 12),
    ('KET-01', 'Gooseneck kettle',  5900,  4),
    ('FIL-01', 'Paper filters',      800, 140);
