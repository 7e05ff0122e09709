rules:
  - app: dispatch
    calls:
      - tool: call-agent
        input: { agent: counter, message: "${message}" }
