a2a: { nats: counter }
