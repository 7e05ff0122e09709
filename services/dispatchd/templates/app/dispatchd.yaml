# yaml-language-server: $schema=.schemas/dispatchd.json
models:
  default:
    # `scripted` answers from scripted.yaml, so that this works with no key.
    # For real answers, put one of these in its place:
    #   { provider: anthropic, model: NAME }     reads ANTHROPIC_API_KEY
    #   { provider: openai, model: NAME }        reads OPENAI_API_KEY
    #   { provider: gemini, model: NAME }        reads GEMINI_API_KEY
    #   { provider: ollama, model: NAME }
    #   { provider: openai-compatible, model: NAME, baseUrl: "http://127.0.0.1:9000/v1" }
    provider: scripted
