// <dispatchd-chat> in a React page of another origin.
const assert = require('node:assert/strict');
const { createHmac } = require('node:crypto');

const { host } = require('./host.js');
const { perform, press, sees } = require('./stage.js');

const APP = `
  import { createElement as h, useState } from 'react';
  import { createRoot } from 'react-dom/client';

  function Page() {
    const [row, setRow] = useState('none');
    const highlight = ({ row }) => {
      if (!row) throw new Error('Which row?');
      setRow(row);
      return { shown: row };
    };
    const commands = { highlight: { description: 'Highlights a row.', parameters: { type: 'object' }, run: highlight } };
    const mode = new URLSearchParams(location.search).get('mode');
    return h('main', null, h('h1', null, 'Row: ' + row), h('dispatchd-chat', { app: 'shop', mode, 'token-url': '/token', context: { customer: 'Acme Ltd' }, commands }));
  }
  createRoot(document.getElementById('root')).render(h(Page));`;

function token(secret, claims) {
  const signed = [{ alg: 'HS256', typ: 'JWT' }, claims]
    .map((part) => Buffer.from(JSON.stringify(part)).toString('base64url'))
    .join('.');
  return `${signed}.${createHmac('sha256', secret).update(signed).digest('base64url')}`;
}

perform(async (stage, secret) => {
  const site = { secret, tokens: 0 };
  const routes = {
    '/': () => `<!doctype html><html lang="en"><title>CRM</title><meta name="viewport" content="width=device-width"><div id="root"></div>
      <script>addEventListener('dispatchd-error', (event) => { document.title = event.type; }, true)</script>
      <script src="${site.server}/assets/embed.js"></script><script src="/host.js"></script>`,
    // So short that the chat asks for another at each request.
    '/token': () =>
      token(site.secret, {
        sub: 'ana@example.com',
        aud: site.origin,
        exp: Math.floor(Date.now() / 1000) + 10,
        jti: ++site.tokens,
      }),
  };
  site.origin = await host(APP, routes);
  site.server = await stage.cue(site.origin);

  const page = await stage.window(site.origin);
  const chat = page.frameLocator('dispatchd-chat iframe');
  const say = async (text) => {
    await chat.getByRole('textbox', { name: 'Message' }).fill(text);
    await page.keyboard.press('Enter');
  };
  await say('call page__highlight {"row": "seven"}');
  await sees(page, 'Row: seven');
  await sees(chat, '[{"shown":"seven"}]');
  await say('call page__highlight {}');
  await sees(chat, 'The command failed: Which row?');
  await say('call refund {}');
  await press(chat, 'Approve');
  await sees(chat, '[done]');
  assert.equal(await chat.locator('html').evaluate((root) => root.scrollHeight - root.clientHeight), 0);
  await stage.inspect(page, 'sidecar-panel');

  await page.goto('/?mode=sidebar');
  await press(page, 'Agent');
  await sees(chat, '[done]');
  await page.evaluate(() => document.querySelector('dispatchd-chat').send('call report {}'));
  const [download] = await Promise.all([
    page.waitForEvent('download'),
    chat.getByRole('link', { name: 'a.csv' }).click(),
  ]);
  assert.match(download.suggestedFilename(), /a\.csv$/);
  await stage.inspect(page, 'sidecar-sidebar');
  assert.deepEqual([await page.context().cookies(), site.tokens > 5], [[], true]);

  site.secret = 'not the secret';
  await stage.expecting(401, async () => {
    await page.goto('/');
    await sees(chat, 'it is not signed with');
    await page.waitForFunction(() => document.title === 'dispatchd-error');
  });

  const before = stage.errors.length;
  const stranger = await stage.window(await host(APP, routes));
  await stranger.waitForLoadState('networkidle');
  assert.match(stage.errors.splice(before).join(), /frame-ancestors/);
});
