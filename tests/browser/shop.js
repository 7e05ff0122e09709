// The shop, from the first run on, as its owner and two colleagues use it.

const assert = require('node:assert/strict');
const { follow, perform, press, say, sees } = require('./stage.js');

async function invite(owner, email) {
  await owner.goto('/settings/people');
  await owner.getByLabel('Email').fill(email);
  await press(owner, 'Invite');
  return owner.getByLabel('To copy').inputValue();
}

async function approval(stage, ana, ben) {
  await follow(ben, 'Approvals');
  await sees(ben, 'Nothing is waiting');
  await say(ana, 'Refund $50 of order 1042');
  await sees(ana.locator('.pause'), 'Waiting for group:finance');
  assert.equal(await ana.getByRole('button', { name: 'Approve' }).count(), 0);

  // It comes with no reload, and Enter in the note decides nothing.
  await ben.getByLabel('Note').fill('As agreed.');
  await ben.keyboard.press('Enter');
  await sees(ben.locator('#waiting'), '1');
  await stage.inspect(ben, 'approvals');
  await stage.inspect(ana, 'chat-waiting');
  await press(ben, 'Approve');
  await sees(ana.locator('.answer'), 'Refunded 5000 cents');
  await follow(ben, 'History');
  await ben.locator('summary').click();
  await sees(ben, 'As agreed.');
  await stage.inspect(ben, 'approvals-history');

  await ana.getByRole('link', { name: 'Timeline' }).last().click();
  await ana.locator('summary', { hasText: 'refund-order' }).click();
  await sees(ana, '"issued_by": "ana@example.com"');
  assert.deepEqual(await ana.locator('.timeline .agent strong').allInnerTexts(), [
    'dispatch',
    'billing',
    'billing/auditor',
    'billing/refunder',
  ]);
  await stage.inspect(ana, 'task');
}

async function skill(stage, owner) {
  await follow(owner, 'Workspace');
  await follow(owner, 'New skill');
  await owner.getByLabel('Path').fill('skills/tri+age/SKILL.md');
  await owner.getByLabel('Text').fill('A first draft');
  await stage.expecting(400, async () => {
    await press(owner, 'Save');
    await sees(owner.getByRole('alert'), 'tri+age');
  });
  assert.equal(await owner.getByLabel('Text').inputValue(), 'A first draft');
  await owner.getByLabel('Path').fill('skills/triage/SKILL.md');
  const save = async (page, step) => {
    await page.getByLabel('Text').fill(`---\ndescription: Sorts a complaint.\n---\n${step}\n`);
    await page.getByRole('button', { name: /^Save/ }).click();
  };
  await save(owner, 'Read it twice.');
  await sees(owner, 'Version 1');

  const other = await owner.context().newPage();
  await other.goto(owner.url());
  await save(other, 'Read it aloud.');
  await sees(other, 'Version 2');
  await other.close();
  await stage.expecting(409, async () => {
    await save(owner, 'Read it thrice.');
    await sees(owner.locator('#other'), 'Read it aloud.');
  });
  assert.match(await owner.getByLabel('Text').inputValue(), /thrice/);
  await stage.inspect(owner, 'editor-conflict');
  await press(owner, 'Save mine over it');
  await press(owner, 'Restore version 1');
  await sees(owner, 'Version 4');
  assert.match(await owner.getByLabel('Text').inputValue(), /twice/);
  await stage.inspect(owner, 'editor');

  await owner.context().clearCookies();
  await stage.expecting(401, async () => {
    await save(owner, 'Typed after the session had ended.');
    await follow(owner, 'Sign in');
  });
  await stage.signIn(owner, 'ops@example.com');
  await owner.waitForURL('**/workspace/edit?*');
  assert.match(await owner.getByLabel('Text').inputValue(), /session had ended/);

  await follow(owner, 'New chat');
  await owner.getByRole('textbox', { name: 'Message' }).pressSequentially('/tri');
  await sees(owner.getByRole('listbox'), 'Sorts a complaint.');
  await stage.inspect(owner, 'suggestions');
  await owner.keyboard.press('Enter');
  assert.equal(await owner.getByRole('textbox', { name: 'Message' }).inputValue(), '/triage ');
}

async function secret(stage, owner) {
  const call = () =>
    owner.request.post('/apps/billing/actions/echo-key', { headers: { 'sec-fetch-site': 'same-origin' } });
  await owner.goto('/settings/secrets');
  await owner.getByLabel('Name').fill('PAYMENTS');
  await owner.getByLabel('Value').fill('value-of-the-payments-key');
  await press(owner, 'Store');
  await sees(owner, 'PAYMENTS is stored.');
  assert.equal((await call()).status(), 403);
  await owner.getByLabel('An app for PAYMENTS').selectOption('billing');
  await press(owner, 'Grant');
  await sees(owner, 'PAYMENTS is granted to billing.');
  assert.equal((await call()).status(), 200);
  assert.ok(!(await owner.content()).includes('value-of-the'));
  await stage.inspect(owner, 'secrets');
}

async function appPage(stage, ana) {
  await ana.goto('/chat/orders');
  await say(ana, 'Show the latest orders');
  await sees(ana.locator('.widget'), 'Gooseneck kettle');
  await stage.inspect(ana, 'chat-table');
  await say(ana, 'Please open the orders');
  await ana.waitForURL('**/apps/orders/pages/index.html');
  const [frame, side] = [ana.frameLocator('#page'), ana.locator('#agent')];
  await sees(side, 'Show the latest orders');
  await sees(frame, 'packing');
  await say(ana, 'Cancel order 1043');
  await sees(frame, 'canceled');
  await press(frame, 'Ask about 1042');
  await sees(side.locator('.answer'), 'has shipped with DHL');
  await say(ana, 'Which is this order?');
  await sees(side.locator('.answer'), 'You have picked order 1042.');
  await stage.inspect(ana, 'app');
  await follow(ana, 'Full chat');
  await sees(ana.locator('.stage'), 'You have picked order 1042.');

  await follow(ana, 'Pages');
  await follow(side, 'New chat');
  await sees(side, 'Ask Orders');
  await say(ana, 'Where is order 1041?');
  await sees(side.locator('.answer'), 'was delivered');
  assert.equal(await side.locator('.turn').count(), 1);
}

perform(async (stage, setup) => {
  await stage.inspect(await stage.window(setup), 'first-run');
  const owner = await stage.join(setup, 'ops@example.com');
  await stage.inspect(owner, 'home');
  await follow(owner, 'Threads');
  await sees(owner, 'No threads yet');
  await stage.inspect(owner, 'threads-empty');
  const ana = await stage.join(await invite(owner, 'ana@example.com'));
  const ben = await stage.join(await invite(owner, 'ben@example.com'));
  await owner.locator('summary', { hasText: 'ben@example.com' }).click();
  await stage.inspect(owner, 'people');

  await say(ana, 'Where is order 1042?');
  await sees(ana.locator('.answer'), 'has shipped with DHL');
  const thread = ana.url();
  await ana.locator('.chip.agent', { hasText: 'orders' }).click();
  await ana.locator('summary', { hasText: 'track-order' }).click();
  await sees(ana, '"item": "Burr grinder"');
  await stage.inspect(ana, 'chat-sub-thread');
  await follow(ana, 'Open the main thread');
  await say(ana, 'Chart the stock');
  await ana.getByRole('img', { name: 'A chart of Units in stock' }).waitFor();
  assert.equal(await ana.locator('.series rect').count(), 3);
  await approval(stage, ana, ben);

  await ana.goto(thread);
  await ana.locator('.popup summary').click();
  await ana.getByLabel('Email, or group:NAME').fill('group:finance');
  await stage.inspect(ana, 'chat-share');
  await press(ana, 'Share');
  await sees(ana, 'Shared with group:finance.');
  await ben.goto('/threads?of=shared');
  await follow(ben, 'Where is order 1042?');
  await sees(ben, 'which you can read');

  await skill(stage, owner);
  await secret(stage, owner);
  await appPage(stage, ana);

  await owner.goto('/workspace?app=orders');
  await follow(owner, 'jobs/daily-digest.md');
  await press(owner, 'Run now');
  await sees(owner, 'A run was made');
  await stage.inspect(owner, 'job');
  for (const path of [
    'threads?of=everyone',
    'workspace?app=orders',
    'jobs',
    'settings',
    'settings/nodes',
    'settings/audit',
    'login/mail',
  ]) {
    await owner.goto(path);
    await stage.inspect(owner, path.split('?')[0].split('/').pop());
  }
  await stage.expecting(403, () => ana.goto('/settings/secrets'));
  await stage.inspect(ana, 'refused');

  await press(ana, 'Sign out');
  await sees(ana, 'You are signed out.');
  await ana.goto(thread);
  await stage.inspect(ana, 'sign-in');
  await stage.signIn(ana, 'ana@example.com');
  await ana.waitForURL(thread);
});
