# yaml-language-server: $schema=.schemas/scripted.json
# These rules stand in for a model. The tools that they call are real.
rules:
  - when: remember (?:that )?(?<fact>.+)
    calls:
      - tool: resources
        input: { action: append, path: memory/MEMORY.md, content: "- ${match.fact}" }
    say: I will remember that.

  - when: about me
    calls:
      - tool: resources
        input: { action: read, path: memory/MEMORY.md }
