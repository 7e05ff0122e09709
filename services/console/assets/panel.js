// A thread that is kept up to date, with its forms.

import { whileVisible } from './changes.js';
import { Composer } from './composer.js';
import { parse, replace, the, wordTimes } from './dom.js';
import { call, request } from './http.js';
import { report } from './screen.js';

/** Someone who has scrolled further up than this is reading, and is left there. */
const NEAR_THE_END_PX = 120;
const RETRY_MS = 1000;

export class Panel {
  /** @type {(message: FormData) => Promise<void>} Tells the agent what goes with a message. */
  prepare = report;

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
    return this.composer.send((body) => this.prepare(body).then(() => call('POST', form.action, body)));
  }

  #follow() {
    this.close();
    this.#following = new AbortController();
    whileVisible((signal) => this.#connect(signal), this.#following.signal);
  }

  /** @param {AbortSignal} signal */
  async #connect(signal) {
    while (!signal.aborted) {
      // A stream that breaks, or a proxy's error during a restart, is tried again.
      if (await this.#listen(signal).catch(() => false)) return;
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }

  /**
   * Not by EventSource, which cannot send a token.
   * @param {AbortSignal} signal
   * @returns {Promise<boolean>} Whether there is nothing more to follow.
   */
  async #listen(signal) {
    const first = this.log.querySelector('.turn[data-open]') ?? this.log.querySelector('.turn:last-child');
    const url = `/threads/${this.root.dataset.thread}/stream?from=${first?.id.replace('turn-', '') ?? ''}`;
    const response = await request(url, { signal, headers: { accept: 'application/json' } });
    if ([401, 403, 404].includes(response.status)) {
      this.#complain('This thread can no longer be followed. Reload the page to see why.');
      return true;
    }
    const reader = response.ok ? response.body?.pipeThrough(new TextDecoderStream()).getReader() : undefined;
    let [rest, isIdle] = ['', false];
    for (let read = await reader?.read(); read?.value !== undefined; read = await reader?.read()) {
      const frames = (rest + read.value).split('\n\n');
      rest = frames.pop() ?? '';
      for (const [, name, data] of frames.map((frame) => frame.match(/^event: (\w+)\ndata: (.*)$/s) ?? [])) {
        if (name === 'idle') isIdle = true;
        else if (name) this.#show(name, JSON.parse(data));
      }
    }
    return isIdle;
  }

  /**
   * @param {string} name
   * @param {string} data
   */
  #show(name, data) {
    const { scrollHeight, scrollTop, clientHeight } = this.log;
    if (name === 'turn') this.#put(the(parse(data), '.turn', HTMLElement));
    else Object.assign(this.#live, { [name]: data });
    this.#showLive();
    if (scrollHeight - scrollTop - clientHeight < NEAR_THE_END_PX) this.#scroll();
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
    if (old?.matches(':not([data-open]):has(extension-frame)')) return;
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
