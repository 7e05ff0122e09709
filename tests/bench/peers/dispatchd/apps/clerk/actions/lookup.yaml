# Neither readOnly nor idempotent, so its start and its result are both committed.
description: Look up a key.
input:
  key: string
http:
  method: POST
  url: ${env.MOCK_URL}/tool/lookup
