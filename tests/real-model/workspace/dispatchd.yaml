models:
  default:
    provider: ${env.PROVIDER}
    model: smollm2
    baseUrl: ${env.LLAMA_URL}
    maxOutputTokens: 80
    options: { temperature: 0 }
limits: { modelCallsPerTurn: 3 }
