# yaml-language-server: $schema=../../../.schemas/action.json
description: Add a task for the person who is asking.
input:
  title: { type: string, minLength: 1 }
idempotent: true
script: add-task.js
link: { view: index, params: { task: "${result.0.id}" } }
