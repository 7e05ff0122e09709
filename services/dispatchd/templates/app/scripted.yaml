# yaml-language-server: $schema=.schemas/scripted.json
# These rules stand in for a model. The tools that they call are real.
rules:
  - app: dispatch
    when: task
    calls:
      - tool: call-agent
        input: { agent: tasks, message: "${message}" }

  - app: tasks
    when: "add a task:? (?<title>.+)"
    calls:
      - tool: add-task
        input: { title: "${match.title}" }
    say: "Added: ${result.0.title}"

  - app: tasks
    calls:
      - tool: list-tasks
    say: These are your tasks.
