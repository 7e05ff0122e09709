models:
  default:
    provider: openai-compatible
    model: mock
    baseUrl: ${env.MOCK_URL}/v1
