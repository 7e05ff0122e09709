// Agents that run elsewhere, in the chat.
const { perform, press, say, sees } = require('./stage.js');

perform(async (stage, link) => {
  const page = await stage.join(link, 'ana@example.com');
  for (const app of ['ag-ui', 'vercel-ai']) {
    await page.goto(`/chat/${app}`);
    await say(page, 'Pay order 7');
    await sees(page, 'Let me look.');
    await sees(page, `${app}/pay`);
    await page.locator('.card', { hasText: 'look' }).locator('summary').click();
    await sees(page, 'unpaid');
    await press(page, 'Approve');
    await page.locator('.answer strong', { hasText: 'paid' }).waitFor();
    await stage.inspect(page, app);

    await say(page, 'And once more');
    await press(page, 'Deny');
    await sees(page, 'It is not paid.');
  }
});
