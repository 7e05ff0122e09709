// The call's id is the task's, so a call that is repeated after a crash adds nothing.
export default (input, ctx) =>
  ctx.sql(
    `INSERT INTO tasks (id, org, owner, title) VALUES (:id, :org_id, :user_email, :title)
     ON CONFLICT (id) DO UPDATE SET title = :title RETURNING id, title`,
    { id: ctx.callId, title: input.title },
  );
