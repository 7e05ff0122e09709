// Chromium, with a window for each person. An error in any window's console fails the script.

const assert = require('node:assert/strict');
const { execFileSync } = require('node:child_process');
const { createInterface } = require('node:readline/promises');
const axe = require('axe-core');
const { chromium } = require('playwright-core');

const PASSWORD = 'a few plain words';
const LOOKS = [
  ['wide-light', { width: 1280, height: 800 }, 'light'],
  ['wide-dark', { width: 1280, height: 800 }, 'dark'],
  ['phone-light', { width: 390, height: 800 }, 'light'],
  ['phone-dark', { width: 390, height: 800 }, 'dark'],
];

class Stage {
  errors = [];
  #cues = createInterface({ input: process.stdin });

  constructor(browser) {
    this.browser = browser;
  }

  async window(url) {
    const context = await this.browser.newContext({
      baseURL: new URL(url).origin,
      viewport: LOOKS[0][1],
      reducedMotion: 'reduce',
    });
    const page = await context.newPage();
    page.setDefaultTimeout(30_000);
    page.on('console', (message) => message.type() === 'error' && this.errors.push(`${page.url()}: ${message.text()}`));
    page.on('pageerror', (error) => this.errors.push(`${page.url()}: ${error.stack}`));
    page.on(
      'request',
      (request) => new URL(request.url()).hostname === '127.0.0.1' || this.errors.push(`it fetched ${request.url()}`),
    );
    page.on('dialog', (dialog) => dialog.accept());
    await page.goto(url);
    return page;
  }

  /** Follows a one-time link. */
  async join(url, email) {
    const page = await this.window(url);
    if (email) await page.getByLabel('Email').fill(email);
    await page.getByLabel('Password').fill(PASSWORD);
    await page.getByRole('button', { name: 'Continue' }).click();
    await page.getByRole('heading', { name: 'New chat' }).waitFor();
    return page;
  }

  async signIn(page, email) {
    await page.getByLabel('Email').fill(email);
    await page.getByLabel('Password').fill(PASSWORD);
    await press(page, 'Sign in');
  }

  /** Chromium logs each answer with an error status. */
  async expecting(status, step) {
    const before = this.errors.length;
    await step();
    const logged = this.errors.splice(before);
    this.errors.push(...logged.filter((error) => !error.includes(`status of ${status}`)));
  }

  /** Has the test that runs this script do something, and gives its reply. */
  async cue(line) {
    const done = new Promise((resolve) => this.#cues.once('line', resolve));
    console.log(line);
    return done;
  }

  /** Checks the page in both themes and at both widths. With SCREENSHOTS set, it saves each in that folder. */
  async inspect(page, name) {
    for (const frame of page.frames()) await frame.evaluate(axe.source);
    for (const [look, size, colorScheme] of LOOKS) {
      await page.setViewportSize(size);
      await page.emulateMedia({ colorScheme });
      const { violations } = await page.evaluate(() => window.axe.run({ resultTypes: ['violations'] }));
      for (const { id, nodes } of violations.filter(({ impact }) => ['serious', 'critical'].includes(impact))) {
        this.errors.push(`${name}, ${look}: ${id}: ${nodes[0].html} ${nodes[0].failureSummary}`);
      }
      const isTooWide = () =>
        [...document.querySelectorAll('html, main, .sheet, .log')].some((box) => box.scrollWidth > box.clientWidth + 1);
      if (await page.evaluate(isTooWide)) this.errors.push(`${name}, ${look}: the page scrolls sideways`);
      if (process.env.SCREENSHOTS)
        await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.${look}.png`, caret: 'initial' });
    }
    await page.setViewportSize(LOOKS[0][1]);
    await page.emulateMedia({ colorScheme: 'light' });
  }
}

async function perform(play) {
  const executablePath = execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim();
  // No name resolves, so that nothing but the test's own servers is ever reached.
  const browser = await chromium.launch({
    executablePath,
    args: ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'],
  });
  const stage = new Stage(browser);
  try {
    await play(stage, ...process.argv.slice(2));
    assert.deepEqual(stage.errors, []);
  } catch (error) {
    console.error(error, stage.errors);
    for (const page of browser.contexts().flatMap((context) => context.pages()))
      console.error(page.url(), await page.locator('body').innerText());
    process.exitCode = 1;
  }
  await browser.close();
  process.exit();
}

async function say(page, text) {
  await page.waitForLoadState();
  await page.getByRole('textbox', { name: 'Message' }).fill(text);
  await page.keyboard.press('Enter');
}

const press = (page, name) => page.getByRole('button', { name, exact: true }).click();
const follow = (page, name) => page.getByRole('link', { name }).first().click();
const sees = (within, text) => within.getByText(text).filter({ visible: true }).first().waitFor();

module.exports = { follow, perform, press, say, sees };
