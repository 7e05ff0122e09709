INSERT INTO orders (id, customer, item, status, placed_on) VALUES
    (1041, 'ana@example.com',  'Paper filters',    'delivered', '2026-02-20'),
    (1042, 'ana@example.com',  'Burr grinder',     'shipped',   '2026-03-02'),
    (1043, 'chen@example.com', 'Gooseneck kettle', 'packing',   '2026-03-04');

INSERT INTO shipments (order_id, carrier, tracking, due_on) VALUES
    (1041, 'UPS', '1Z999AA10123456784', '2026-02-24'),
    (1042, 'DHL', 'JD014600006281',     '2026-03-06');
