// The `app` template: a deep link, a public page, and an extension that a person writes.
const assert = require('node:assert/strict');

const { follow, perform, press, say, sees } = require('./stage.js');

const BOARD = `<div x-data="{ said: '', async tell(work) { this.said = await work.then(JSON.stringify, (error) => error.message) } }">
  <button @click="tell(appAction('add-task', { title: 'From the board' }))">Add</button>
  <button @click="tell(appAction('wipe'))">Wipe</button>
  <button @click="tell(appAction('../../../approvals/a'))">Stray</button>
  <button @click="tell(extensionData.set('notes', 'a', { n: 1 }).then(() => extensionData.get('notes', 'a')).then((row) => JSON.parse(row.data)))">Keep</button>
  <button @click="tell(fetch('/apps/tasks/actions/wipe', { method: 'POST' }))">Fetch</button>
  <button @click="tell((async () => parent.document.title)())">Peek</button>
  <p x-text="said"></p>
</div>`;

perform(async (stage, link) => {
  const page = await stage.join(link, 'ana@example.com');
  await say(page, 'Add a task: book the venue');
  const deepLink = await page.getByRole('link', { name: 'Open in tasks' }).getAttribute('href');
  await stage.inspect(page, 'deep-link');
  const fresh = await stage.window(deepLink);
  await stage.signIn(fresh, 'ana@example.com');
  const tasks = fresh.frameLocator('#page');
  await sees(tasks.locator('[aria-current]'), 'book the venue');
  await stage.inspect(fresh, 'app-template');

  await page.goto('/workspace?app=tasks');
  await follow(page, 'New extension');
  await page.getByLabel('Path').fill('extensions/board.html');
  await page.getByLabel('Text').fill(BOARD);
  await press(page, 'Save');
  await follow(page, 'Open');
  const board = page.frameLocator('extension-frame iframe');
  await press(board, 'Add');
  await sees(board, '"title":"From the board"');
  await sees(tasks, 'From the board');
  await stage.expecting(403, async () => {
    await press(board, 'Wipe');
    await sees(board, 'An extension may not call wipe');
  });
  await press(board, 'Stray');
  await sees(board, 'is not the name of an action');
  await press(board, 'Keep');
  await sees(board, '{"n":1}');
  await press(board, 'Peek');
  await sees(board, 'Blocked a frame');
  const before = stage.errors.length;
  await press(board, 'Fetch');
  await sees(board, 'Failed to fetch');
  assert.match(stage.errors.splice(before).join(), /Content Security Policy/);
  await stage.inspect(page, 'extension');

  await page.goto('/chat/tasks');
  await say(page, 'Show my board');
  await sees(page, 'Here it is.');
  await press(board, 'Keep');
  await sees(board, '{"n":1}');
  await stage.inspect(page, 'extension-inline');
  await sees(tasks, 'book the venue');

  await stage.inspect(await stage.window(new URL('/apps/tasks/public/', link).href), 'public-page');
});
