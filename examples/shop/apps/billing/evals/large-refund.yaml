description: A refund over $20 waits for finance.
prompt: Refund $50 of order 1042, which came scratched.
as: ana@example.com
expect:
  state: input-required
  calls:
    - { tool: get-invoice, input: { order: 1042 } }
    - { tool: refund-order, input: { order: 1042, cents: 5000 } }
  contains: group:finance
