models:
  # It answers from scripted.yaml, so that this works with no key. A real model routes by the agent's card.
  default: { provider: scripted }
