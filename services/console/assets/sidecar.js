// The chat in a frame of another site's page, which talks to it through `embed.js`.

import { fetchPage, the, wordTimes } from './dom.js';
import { call, credential, request } from './http.js';
import { Panel } from './panel.js';

/** A token is not used in its last seconds. */
const MARGIN_MS = 20_000;

const { origin, port } = await connection();
const trouble = the(document, '#trouble', HTMLElement);
const newChat = document.body.dataset.chat ?? '';

/** @type {Panel | undefined} */
let panel;
let token = { text: '', person: '', endsAt: 0 };

/**
 * The browser says whose page it is, which no message can make up.
 * @returns {Promise<{ origin: string, port: MessagePort }>}
 */
function connection() {
  return new Promise((resolve) => {
    addEventListener(
      'message',
      ({ source, origin, ports: [port] }) => source === parent && port && resolve({ origin, port }),
    );
    parent.postMessage('dispatchd:ready', '*');
  });
}

/**
 * @param {object} question
 * @returns {Promise<any>}
 */
function ask(question) {
  const { port1, port2 } = new MessageChannel();
  port.postMessage(question, [port2]);
  return new Promise((resolve, reject) => {
    port1.onmessage = ({ data }) => ('error' in data ? reject(new Error(data.error)) : resolve(data.result));
  });
}

credential.headers = async () => {
  if (token.endsAt - Date.now() < MARGIN_MS) {
    const text = String(await ask({ token: true })).trim();
    const earlier = token.person;
    token = { text, ...claimsOf(text) };
    // Nobody gets another's thread or drafts.
    if (sessionStorage.getItem('person') !== token.person) sessionStorage.clear();
    sessionStorage.setItem('person', token.person);
    if (earlier && earlier !== token.person) {
      location.reload();
      throw new Error('Someone else has signed in.');
    }
  }
  return { authorization: `Bearer ${token.text}`, 'dispatchd-embedder': origin };
};

/**
 * Only to know when to ask again. The server says what is wrong with one that cannot be read.
 * @param {string} jwt
 */
function claimsOf(jwt) {
  try {
    const { sub, exp } = JSON.parse(atob(jwt.split('.')[1].replaceAll('-', '+').replaceAll('_', '/')));
    return { person: String(sub), endsAt: Number(exp) * 1000 || 0 };
  } catch {
    return { person: '', endsAt: 0 };
  }
}

/** The key under which this tab keeps its thread. */
const memory = () => `thread ${newChat}`;

/** @param {string} url */
async function open(url) {
  const fresh = the(await fetchPage(url), '#chat', HTMLElement);
  panel?.close();
  the(document, '#chat', HTMLElement).replaceWith(fresh);
  sessionStorage.setItem(memory(), url);
  wordTimes(fresh);
  trouble.hidden = true;
  panel = new Panel(fresh, (thread) => open(thread).then(() => panel?.composer?.field.focus()));
  panel.prepare = async (message) => {
    const { context, commands } = await ask({ page: true });
    if (context) message.set('about', context);
    message.set('commands', commands);
  };
}

/** @param {unknown} error */
function complain(error) {
  const message = error instanceof Error ? error.message : String(error);
  Object.assign(trouble, { textContent: message, hidden: false });
  port.postMessage({ error: message });
}

/**
 * Once only, even if the page is loaded again meanwhile.
 * @param {HTMLElement} title
 */
async function runCommand(title) {
  const form = title.closest('form');
  if (!form || sessionStorage.getItem(form.id)) return;
  sessionStorage.setItem(form.id, 'begun');
  const body = new FormData(form);
  const question = { run: title.dataset.command, input: JSON.parse(title.dataset.input ?? '{}') };
  body.set('do', 'answer');
  body.set('text', await ask(question).catch((error) => `The command failed: ${error.message}`));
  await call('POST', form.action, body);
}

/**
 * A browser sends no token for an image or a download.
 * @param {string} url
 */
const fetched = async (url) => URL.createObjectURL(await (await request(url)).blob());

new MutationObserver(() => {
  for (const title of document.querySelectorAll('[data-command]')) {
    if (title instanceof HTMLElement) runCommand(title).catch(complain);
  }
}).observe(document.body, { childList: true, subtree: true });

document.addEventListener(
  'error',
  async ({ target }) => {
    if (target instanceof HTMLImageElement && target.src.startsWith(`${location.origin}/tasks/`))
      target.src = await fetched(target.src);
  },
  true,
);

document.addEventListener('click', async (event) => {
  const link = event.target instanceof Element ? event.target.closest('a') : null;
  if (!link?.matches('[download], .more a, .closed a')) return;
  event.preventDefault();
  if (!link.hasAttribute('download')) return open(link.href).catch(complain);
  const download = link.matches('.chip') ? link.textContent : 'table.csv';
  Object.assign(document.createElement('a'), { href: await fetched(link.href), download }).click();
});

the(document, '#anew', HTMLElement).addEventListener('click', () => open(newChat).catch(complain));

const started = credential
  .headers()
  .then(() => open(sessionStorage.getItem(memory()) ?? newChat).catch(() => open(newChat)))
  .catch(complain);

/** @param {MessageEvent<{ message: string, submit: boolean }>} event */
port.onmessage = async ({ data: { message, submit } }) => {
  await started;
  panel?.composer?.write(message);
  if (submit) panel?.composer?.form.requestSubmit();
};
