// The chat, with a model that the test can hold up.

const assert = require('node:assert/strict');
const { perform, press, say, sees } = require('./stage.js');

const PIXEL = Buffer.from(
  'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==',
  'base64',
);
const MARKUP =
  '<img src=x onerror=alert(1)> <script>alert(1)</script> ![a](https://elsewhere.test/a.png) [b](javascript:alert(1))';

perform(async (stage, setup) => {
  const page = await stage.join(setup, 'ops@example.com');
  const answer = (text) => sees(page.locator('.answer'), text);
  await page.goto('/chat/shop');

  await stage.cue('say half');
  await say(page, 'Go on');
  await page.locator('.draft strong').waitFor();
  await page.getByRole('textbox', { name: 'Message' }).fill('Not yet sent');
  await page.reload();
  await page.locator('.draft strong').waitFor();
  assert.equal(await page.getByRole('textbox', { name: 'Message' }).inputValue(), 'Not yet sent');
  await stage.inspect(page, 'chat-streaming');
  await press(page, 'Stop');
  await sees(page, 'Stopped.');

  await stage.cue('say half');
  await say(page, 'Once more');
  await page.locator('.draft strong').waitFor();
  await stage.cue('restart');
  await answer('Once more');
  // The browser logs its tries while the server is away.
  stage.errors = stage.errors.filter((error) => !/net::ERR_/.test(error));

  await say(page, 'call ask-user {"question": "Which **size**?", "options": ["Small", "Large"]}');
  await page.getByRole('button', { name: 'Large' }).waitFor();
  await stage.inspect(page, 'chat-question');
  await press(page, 'Large');
  await answer('Large');
  await say(page, 'call ask-user {"question": "Which colour?"}');
  await sees(page.locator('.pause'), 'Which colour?');
  await say(page, 'Teal');
  await answer('Teal');
  await say(page, 'call refund {"cents": 5}');
  await press(page, 'Deny');
  await answer('denied');

  const files = [
    { name: 'dot.png', mimeType: 'image/png', buffer: PIXEL },
    { name: 'rows.csv', mimeType: 'application/vnd.ms-excel', buffer: Buffer.from('sku,count') },
  ];
  await page.getByLabel('Attach files').setInputFiles(files);
  await say(page, 'Two files');
  await answer('sku,count');
  await page.waitForFunction(() => document.querySelector('.asked img')?.naturalWidth === 1);
  await page
    .getByLabel('Attach files')
    .setInputFiles({ name: 'a.bin', mimeType: 'application/x-thing', buffer: PIXEL });
  await stage.expecting(415, async () => {
    await say(page, 'One more');
    await sees(page.getByRole('alert'), 'cannot be read');
  });
  assert.equal(await page.getByRole('textbox', { name: 'Message' }).inputValue(), 'One more');
  await press(page, 'Remove a.bin');

  await say(page, MARKUP);
  await answer('<script>alert(1)</script>');
  assert.equal(await page.locator('.turn:last-child :is(img, script, [href^=javascript])').count(), 0);
  await say(page, 'call report {}\ncall sales {}');
  await page.getByRole('link', { name: '_a.csv' }).waitFor();
  await page.locator('polyline').first().waitFor({ state: 'attached' });
  await stage.inspect(page, 'chat-insights');

  for (const name of ['spend', 'channels']) {
    await page.goto(`/settings/${name}`);
    await stage.inspect(page, name);
  }

  // Where a proxy does not let the stream through, changes come by polling.
  await page.route('**/events?*', (route) => route.fulfill({ contentType: 'text/event-stream', body: '' }));
  await page.goto('/approvals');
  await stage.cue('ask for an approval');
  await sees(page, 'needs approval');
});
