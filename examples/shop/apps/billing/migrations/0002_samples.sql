INSERT INTO invoices (order_id, paid_cents) VALUES (1041, 800), (1042, 12900), (1043, 5900);
