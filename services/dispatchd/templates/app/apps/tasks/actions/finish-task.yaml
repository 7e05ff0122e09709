# yaml-language-server: $schema=../../../.schemas/action.json
description: Mark one of the person's tasks as done.
input:
  id: string
idempotent: true
sql: UPDATE tasks SET done = 1 WHERE id = :id AND org = :org_id AND owner = :user_email RETURNING title
