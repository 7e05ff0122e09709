prompt: Where is order 1042?
as: ana@example.com
mocks:
  orders/track-order: [{ id: 1042, item: Burr grinder, whereabouts: is with a neighbour }]
expect:
  route: [orders]
  calls: [{ tool: track-order, input: { order: 1042 } }]
  contains: neighbour
  maxModelCalls: 6
