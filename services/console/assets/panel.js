// A thread that is kept up to date, with its forms.

import { whileVisible } from './changes.js';
import { Composer } from './composer.js';
import { parse, replace, the, wordTimes } from './dom.js';
import { call } from './http.js';
import { report } from './screen.js';

/** Someone who has scrolled further up than this is reading, and is left there. */
const NEAR_THE_END_PX = 120;
const RETRY_MS = 1000;

export class Panel {
  #following = new AbortController();
  #live = { draft: '', status: '' };

  /**
   * @param {HTMLElement} root
   * @param {(url: string) => void | Promise<void>} open Shows the thread that a first message has begun.
   */
  constructor(root, open) {
    this.root = root;
    this.log = the(root, '.log', HTMLElement);
    const form = root.querySelector('.composer');
    this.composer = form instanceof HTMLFormElement ? new Composer(form) : undefined;

    root.addEventListener('submit', async (event) => {
      event.preventDefault();
      this.#complain('');
      try {
        const answer = await this.#submit(event);
        if (answer && !root.dataset.thread) await open(answer.json.location);
        else if (answer) this.#follow();
      } catch (error) {
        this.#complain(error instanceof Error ? error.message : String(error));
      }
    });
    if (!root.querySelector(':target') && !location.hash.startsWith('#turn-')) this.#scroll();
    if ('live' in root.dataset) this.#follow();
  }

  close() {
    this.#following.abort();
  }

  /** @param {SubmitEvent} event */
  async #submit({ target: form, submitter }) {
    if (!(form instanceof HTMLFormElement)) return undefined;
    if (form !== this.composer?.form) return call('POST', form.action, new FormData(form, submitter));
    this.#scroll();
    return this.composer.send((body) => report().then(() => call('POST', form.action, body)));
  }

  #follow() {
    this.close();
    this.#following = new AbortController();
    whileVisible((signal) => this.#connect(signal), this.#following.signal);
  }

  /** @param {AbortSignal} signal */
  #connect(signal) {
    const first = this.log.querySelector('.turn[data-open]') ?? this.log.querySelector('.turn:last-child');
    const source = new EventSource(
      `/threads/${this.root.dataset.thread}/stream?from=${first?.id.replace('turn-', '') ?? ''}`,
    );
    const on = (/** @type {string} */ name, /** @type {(data: string) => void} */ show) =>
      source.addEventListener(name, ({ data }) => {
        const { scrollHeight, scrollTop, clientHeight } = this.log;
        show(JSON.parse(data));
        this.#showLive();
        if (scrollHeight - scrollTop - clientHeight < NEAR_THE_END_PX) this.#scroll();
      });
    on('turn', (html) => this.#put(the(parse(html), '.turn', HTMLElement)));
    on('draft', (draft) => Object.assign(this.#live, { draft }));
    on('status', (status) => Object.assign(this.#live, { status }));
    on('idle', () => source.close());
    // A browser gives up for good after an error status, such as a proxy's during a restart.
    source.addEventListener('error', async () => {
      const wasRefused = source.readyState === EventSource.CLOSED;
      source.close();
      if (wasRefused && (await this.#isShutOut(source.url))) return;
      setTimeout(() => signal.aborted || this.#connect(signal), RETRY_MS);
    });
    signal.addEventListener('abort', () => source.close());
  }

  /**
   * Says so if the session has ended or the thread is no longer shared.
   * @param {string} url
   */
  async #isShutOut(url) {
    const response = await fetch(url, { headers: { accept: 'application/json' } }).catch(() => undefined);
    const isShutOut = response !== undefined && [401, 403, 404].includes(response.status);
    if (isShutOut) this.#complain('This thread can no longer be followed. Reload the page to see why.');
    await response?.body?.cancel();
    return isShutOut;
  }

  /** @param {string} message Empty for none. */
  #complain(message) {
    Object.assign(the(this.root, '.problem', HTMLElement), { textContent: message, hidden: !message });
  }

  /** @param {HTMLElement} turn */
  #put(turn) {
    const old = document.getElementById(turn.id);
    if (old?.matches('[data-open]') && !turn.matches('[data-open]')) {
      this.#live = { draft: '', status: '' };
      the(this.root, '.announcer', HTMLElement).textContent = turn.querySelector('.answer, .notice')?.textContent ?? '';
    }
    if (old) return replace(old, turn);
    the(this.log, '.turns', HTMLElement).append(turn);
    wordTimes(turn);
  }

  #showLive() {
    const [draft, status] = [this.log.querySelector('.draft'), this.log.querySelector('.status')];
    draft?.replaceChildren(...parse(this.#live.draft).body.childNodes);
    status?.replaceChildren(this.#live.status);
  }

  #scroll() {
    this.log.scrollTop = this.log.scrollHeight;
  }
}
