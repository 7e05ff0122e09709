description: Get the weather in a city
readOnly: true
input:
  city: string
sql: SELECT report FROM weather WHERE city = :city
result: result[0].report
