# yaml-language-server: $schema=../../../.schemas/action.json
description: List the open tasks of the person who is asking.
readOnly: true
sql: SELECT title, id FROM tasks WHERE org = :org_id AND owner = :user_email AND done = 0 ORDER BY id LIMIT 200
chatUI: data-table
link: index
