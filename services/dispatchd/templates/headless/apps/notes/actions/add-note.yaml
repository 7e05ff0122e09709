# yaml-language-server: $schema=../../../.schemas/action.json
description: Save a note for the person who is asking.
input:
  text: string
sql: |
  INSERT INTO notes (org, author, number, text)
  SELECT :org_id, :user_email, coalesce(max(number), 0) + 1, :text
  FROM notes WHERE org = :org_id AND author = :user_email
  RETURNING number, text
