# yaml-language-server: $schema=.schemas/scripted.json
# These rules stand in for a model. The tools that they call are real.
rules:
  - app: dispatch
    when: remember|note
    calls:
      - tool: call-agent
        input: { agent: notes, message: "${message}" }

  - app: notes
    when: (?:remember|note) (?:that )?(?<text>.+)
    calls:
      - tool: add-note
        input: { text: "${match.text}" }
    say: "Noted: ${result.0.text}"

  - app: notes
    calls:
      - tool: list-notes
    say: "Your latest note is: ${result.0.text}"
    otherwise: You have no notes yet.
