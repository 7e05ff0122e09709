// An extension in its frame. It has no origin and no network, so all that it does is done here, marked as its own.

import { call } from './http.js';

const MARK = { 'x-agent-native-tool-bridge': '1' };

class ExtensionFrame extends HTMLElement {
  #frame = Object.assign(document.createElement('iframe'), { sandbox: 'allow-scripts allow-forms' });

  async connectedCallback() {
    // An open turn is drawn again at each change, which would start it again.
    if (this.closest('[data-open]')) return;
    addEventListener('message', this.#serve);
    try {
      const { name, from } = await this.#ask({ do: 'open' });
      this.#frame.title = name;
      if (from) await this.#consent(`${from} has made this. It will act as you.`);
      this.#frame.src = `${this.dataset.path}/frame`;
      this.replaceChildren(this.#frame);
    } catch (error) {
      this.#say(error instanceof Error ? error.message : String(error));
    }
  }

  disconnectedCallback() {
    removeEventListener('message', this.#serve);
  }

  /** @param {string} text */
  #say(text) {
    this.replaceChildren(Object.assign(document.createElement('p'), { className: 'notice', textContent: text }));
  }

  /** @param {string} warning */
  #consent(warning) {
    const button = Object.assign(document.createElement('button'), { textContent: 'Run it' });
    this.#say(warning);
    this.append(button);
    return new Promise((resolve) => button.addEventListener('click', resolve));
  }

  /** @param {MessageEvent} event */
  #serve = async ({ source, data, ports: [reply] }) => {
    if (!source || source !== this.#frame.contentWindow) return;
    if (!reply) return this.#hear(data);
    try {
      reply.postMessage({ result: await (data.action === undefined ? this.#ask(data) : this.#act(data)) });
    } catch (error) {
      reply.postMessage({ error: error instanceof Error ? error.message : String(error) });
    }
  };

  /** @param {{ height?: number, chat?: string }} news */
  #hear({ height, chat }) {
    if (height) this.#frame.style.height = `${Number(height) + 2}px`;
    // Only a draft, since the agent can do more than an extension may.
    const field = document.querySelector('.composer textarea');
    if (!chat || !(field instanceof HTMLTextAreaElement)) return;
    field.value = `${field.value}\n${chat}`.trim();
    field.dispatchEvent(new Event('input'));
  }

  /** @param {{ action: string, input: object }} asked */
  async #act({ action, input }) {
    if (!/^[\w-]+$/.test(action)) throw new Error(`${action} is not the name of an action.`);
    const app = this.dataset.path?.split('/')[2];
    const { status, json } = await call('POST', `/apps/${app}/actions/${action}`, JSON.stringify(input), MARK);
    if (status === 202) throw new Error(`${action} has not run, and is waiting for approval.`);
    return json;
  }

  /** @param {Record<string, string>} fields */
  async #ask(fields) {
    return (await call('POST', this.dataset.path ?? '', new URLSearchParams(fields), MARK)).json;
  }
}

customElements.define('extension-frame', ExtensionFrame);
