// An app's page in its frame, with the chat beside it.

import { fetchPage, the, wordTimes } from './dom.js';
import { Panel } from './panel.js';
import { report, screen } from './screen.js';

const frame = the(document, '#page', HTMLIFrameElement);
const agent = the(document, '#agent', HTMLElement);
const toggle = the(document, '#toggle', HTMLButtonElement);
const anew = the(document, '#anew', HTMLAnchorElement);
const [inside, outside] = ['frame', 'pages'].map(
  (folder) => `${location.origin}/apps/${document.body.dataset.app}/${folder}/`,
);

/** @returns {Panel} */
function mount() {
  const root = the(agent, '#chat', HTMLElement);
  the(agent, '#expand', HTMLAnchorElement).href = root.dataset.thread ? `/threads/${root.dataset.thread}` : anew.href;
  wordTimes(root);
  return new Panel(root, swap);
}

/** @param {string} url A page that has a chat. */
async function swap(url) {
  const fresh = the(await fetchPage(url), '#chat', HTMLElement);
  panel.close();
  panel.root.replaceWith(fresh);
  panel = mount();
  panel.composer?.field.focus();
}

/** @param {boolean} isOpen */
function reveal(isOpen) {
  agent.hidden = !isOpen;
  toggle.ariaExpanded = String(isOpen);
}

let panel = mount();
reveal(matchMedia('(min-width: 761px)').matches);
toggle.addEventListener('click', () => reveal(Boolean(agent.hidden)));
anew.addEventListener('click', (event) => {
  event.preventDefault();
  swap(anew.href);
});

/** @type {WeakMap<Document, object>} What each page has said of itself. */
const said = new WeakMap();
screen.details = () =>
  frame.contentDocument ? { title: frame.contentDocument.title, ...said.get(frame.contentDocument) } : {};
screen.go = (url) =>
  (url.startsWith(outside) ? frame.contentWindow?.location : location)?.assign(url.replace(outside, inside));

function mirror() {
  const address = frame.contentDocument?.location.href;
  if (!address?.startsWith(inside)) return;
  history.replaceState(null, '', address.replace(inside, outside));
  report();
}

function adopt() {
  mirror();
  frame.contentWindow?.addEventListener('hashchange', mirror);
  // Nothing but the app's own pages may be shown in the frame.
  frame.contentDocument?.addEventListener('click', (event) => {
    const link = /** @type {Element} */ (event.target).closest?.('a');
    if (link?.href && !link.target && !link.href.startsWith(inside)) link.target = '_top';
  });
}
frame.addEventListener('load', adopt);

addEventListener('dispatchd:change', (event) => {
  frame.contentWindow?.postMessage({ change: /** @type {CustomEvent} */ (event).detail }, location.origin);
});

addEventListener('message', ({ source, origin, data }) => {
  if (source !== frame.contentWindow || origin !== location.origin || !frame.contentDocument) return;
  if (data.navigation) {
    said.set(frame.contentDocument, data.navigation);
    mirror();
  }
  if (data.chat && panel.composer) {
    reveal(true);
    panel.composer.write(data.chat.message);
    panel.composer.about = data.chat.context;
    if (data.chat.submit) panel.composer.form.requestSubmit();
    else panel.composer.field.focus();
  }
});

// Only now, so that nothing is missed that the page says or that changes while it loads.
frame.src = frame.dataset.source ?? '';
