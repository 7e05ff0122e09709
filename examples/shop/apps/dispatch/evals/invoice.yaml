prompt: What was paid for order 1042?
expect:
  route: [billing]
  calls: [{ tool: get-invoice, input: { order: 1042 } }]
  noCalls: [refund-order]
  matches: 129(\.?00)?\b
