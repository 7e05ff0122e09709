# These rules stand in for a model. The tools that they call are real.
rules:
  - app: dispatch
    when: refund|invoice|paid|charge
    calls: [{ tool: call-agent, input: { agent: billing, message: "${message}" } }]
  - app: dispatch
    when: order|parcel|deliver
    calls: [{ tool: call-agent, input: { agent: orders, message: "${message}" } }]
  - app: dispatch
    when: stock|price|cost|sell|have any
    calls: [{ tool: call-agent, input: { agent: catalog, message: "${message}" } }]

  - app: orders
    when: ^/late.order\D*(?<order>\d+)
    calls:
      - { tool: resources, input: { action: read, path: skills/late-order/SKILL.md } }
      - { tool: track-order, input: { order: "${match.order}" } }
    say: We are sorry for the wait. Order ${result.0.id} ${result.0.whereabouts}.
    otherwise: There is no order ${match.order}.
  - app: orders
    when: latest orders
    calls: [{ tool: recent-orders }]
    say: The latest is order ${result.0.id}.
  - app: orders
    when: open the orders
    calls: [{ tool: navigate, input: { path: index.html } }]
    say: Here they are.
  - app: orders
    when: this order
    calls: [{ tool: view-screen }]
    say: You have picked order ${result.navigation.order}.
    otherwise: Which order? Pick one on the page.
  - app: orders
    when: daily digest
    calls: [{ tool: unshipped-orders }]
    say: The oldest order that is still being packed is ${result.0.id} (${result.0.item}), from ${result.0.placed_on}.
    otherwise: NO_REPLY
  - app: orders
    when: cancel\D*(?<order>\d+)
    calls: [{ tool: cancel-order, input: { order: "${match.order}" } }]
    say: Order ${result.0.id} is canceled.
    otherwise: Order ${match.order} cannot be canceled. It has shipped, or it does not exist.
  - app: orders
    when: (?<customer>[\w.+-]+@[\w.-]*\w)
    calls: [{ tool: list-orders, input: { customer: "${match.customer}" } }]
    say: The latest order of ${match.customer} is ${result.0.id} (${result.0.item}), which is ${result.0.status}.
    otherwise: ${match.customer} has no orders.
  - app: orders
    when: (?<order>\d+)
    calls: [{ tool: track-order, input: { order: "${match.order}" } }]
    say: Order ${result.0.id} (${result.0.item}) ${result.0.whereabouts}.
    otherwise: There is no order ${match.order}.
  - app: orders
    say: Which order? Try "Where is order 1042?".

  - app: billing
    when: payment is disputed
    calls: [{ tool: get-invoice, input: { order: "${event.data.order}" } }]
    say: ${event.data.cents} cents of order ${result.0.order_id} are disputed. It was charged ${result.0.paid_cents}.
  - app: billing
    agent: refunder
    when: refund \$(?<dollars>\d+) \D*(?<order>\d+)
    calls:
      - tool: refund-order
        input: { order: "${match.order}", cents: "${match.dollars}00", reason: "${message}" }
    say: Refunded ${result.0.cents} cents of order ${result.0.order_id}.
  - app: billing
    when: refund \$(?<dollars>\d+) \D*(?<order>\d+)
    calls:
      - { tool: agent-teams, input: { action: spawn, agent: auditor, task: "Check order ${match.order}" } }
      - { tool: agent-teams, input: { action: spawn, agent: refunder, task: "${message}" } }
  - app: billing
    when: order\D*(?<order>\d+)
    calls: [{ tool: get-invoice, input: { order: "${match.order}" } }]
    say: Order ${result.0.order_id} was charged ${result.0.paid_cents} cents, of which ${result.0.refunded_cents} have been refunded.
    otherwise: There is no invoice for order ${match.order}.
  - app: billing
    say: Which order? Try "Show the invoice of order 1042" or "Refund $5 of order 1042".

  - app: catalog
    when: chart|stock levels
    calls: [{ tool: stock-levels }]
    say: We have the most of ${result.0.product}.
  - app: catalog
    when: '(?<words>\w+?)s?(?: cost| in stock)?\W*$'
    calls: [{ tool: search-products, input: { words: "${match.words}" } }]
    say: The ${result.products.0.name} costs ${result.products.0.price}, and ${result.products.0.stock} are in stock.
    otherwise: We sell nothing like "${match.words}".
