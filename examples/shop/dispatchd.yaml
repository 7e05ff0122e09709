name: shop
models:
  # Rules in scripted.yaml stand in for a model. For a real one, pass --model PROVIDER:MODEL.
  default:
    provider: scripted
admins: [ops@example.com]
groups:
  finance: [ben@example.com]
