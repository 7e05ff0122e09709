# yaml-language-server: $schema=../../../.schemas/action.json
description: List the notes of the person who is asking, the newest first.
readOnly: true
sql: SELECT number, text FROM notes WHERE org = :org_id AND author = :user_email ORDER BY number DESC LIMIT 50
