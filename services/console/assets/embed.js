// Defines <dispatchd-chat>, for any site's page. `embed.d.ts` says what it takes.
// It works as a plain script and as a module, so it keeps its names to itself.

/** @import { Command, DispatchdChat } from './embed.d.ts' */

(() => {
  if (typeof customElements === 'undefined' || customElements.get('dispatchd-chat')) return;

  const script = document.currentScript;
  const usualServer = script instanceof HTMLScriptElement && script.src ? new URL(script.src).origin : '';

  /** How long after its frame has loaded the chat may take to greet the page. */
  const PATIENCE_MS = 3000;

  const styles = new CSSStyleSheet();
  styles.replaceSync(`
    :host { display: block; height: 32rem; color-scheme: light dark; }
    :host([hidden]) { display: none; }
    :host([mode=sidebar]) { position: fixed; inset: 0 0 0 auto; z-index: 1000; height: auto; }
    iframe { display: block; box-sizing: border-box; width: 100%; height: 100%; border: 1px solid #8884; border-radius: 8px; }
    button { display: none; }
    :host([mode=sidebar]) {
      iframe { width: min(26rem, 100vw - 3rem); border-width: 0 0 0 1px; border-radius: 0; box-shadow: 0 0 28px #0002; }
      button {
        display: block; position: absolute; right: 100%; bottom: 6rem; padding: 14px 8px; border: 0; border-radius: 8px 0 0 8px;
        background: #5450d6; color: #fff; font: 600 14px system-ui, sans-serif; writing-mode: vertical-rl; cursor: pointer;
      }
    }
    :host([mode=sidebar]:not([open])) iframe { display: none; }`);

  /** @implements {Pick<DispatchdChat, 'getToken' | 'context' | 'commands' | 'send'>} */
  class Chat extends HTMLElement {
    static observedAttributes = ['app', 'server', 'open', 'label'];

    #frame = document.createElement('iframe');
    #toggle = document.createElement('button');
    /** @type {PromiseWithResolvers<MessagePort>} */
    #port = Promise.withResolvers();
    #isGreeted = false;

    constructor() {
      super();
      // What a page has set before this script ran is kept.
      /** @type {DispatchdChat['getToken']} */
      this.getToken = Reflect.get(this, 'getToken');
      /** @type {DispatchdChat['context']} */
      this.context = Reflect.get(this, 'context');
      /** @type {Record<string, Command>} */
      this.commands = Reflect.get(this, 'commands') ?? {};

      const root = this.attachShadow({ mode: 'open' });
      root.adoptedStyleSheets = [styles];
      root.append(this.#toggle, this.#frame);
      this.#toggle.part.add('toggle');
      this.#frame.part.add('frame');
      this.#toggle.addEventListener('click', () => this.toggleAttribute('open'));
      this.#frame.addEventListener('load', () => setTimeout(this.#doubt, PATIENCE_MS));
    }

    connectedCallback() {
      addEventListener('message', this.#greet);
      this.attributeChangedCallback();
    }

    disconnectedCallback() {
      removeEventListener('message', this.#greet);
    }

    attributeChangedCallback() {
      const label = this.getAttribute('label') ?? 'Agent';
      Object.assign(this.#toggle, { textContent: label, ariaExpanded: String(this.hasAttribute('open')) });
      const source = `${this.#server()}/embed/${encodeURIComponent(this.getAttribute('app') ?? 'dispatch')}`;
      this.#frame.title = label;
      if (!this.isConnected || this.#frame.src === source) return;
      if (this.#isGreeted) this.#port = Promise.withResolvers();
      this.#isGreeted = false;
      this.#frame.src = source;
    }

    /** @type {DispatchdChat['send']} */
    async send(message, { submit = true } = {}) {
      this.toggleAttribute('open', true);
      (await this.#port.promise).postMessage({ message, submit });
    }

    /** A browser does not tell a page why a frame was refused. */
    #doubt = () => {
      if (this.#isGreeted || !this.isConnected) return;
      const detail = `${this.#frame.src} has not started. Check \`server\`, and that \`embed\` lists this app and ${location.origin}.`;
      this.dispatchEvent(new CustomEvent('dispatchd-error', { detail }));
    };

    #server() {
      return new URL(this.getAttribute('server') ?? usualServer, location.href).origin;
    }

    /** @param {MessageEvent} event */
    #greet = ({ source, origin, data }) => {
      if (source !== this.#frame.contentWindow || origin !== this.#server() || data !== 'dispatchd:ready') return;
      const { port1, port2 } = new MessageChannel();
      port1.onmessage = async ({ data: question, ports: [reply] }) => {
        if (!reply) return this.dispatchEvent(new CustomEvent('dispatchd-error', { detail: question.error }));
        try {
          reply.postMessage({ result: await this.#answer(question) });
        } catch (error) {
          reply.postMessage({ error: error instanceof Error ? error.message : String(error) });
        }
      };
      this.#frame.contentWindow?.postMessage('dispatchd:port', origin, [port2]);
      this.#isGreeted = true;
      this.#port.resolve(port1);
      this.#port.promise = Promise.resolve(port1);
    };

    /** @param {{ token?: boolean, page?: boolean, run?: string, input?: object }} question */
    async #answer({ token, page, run = '', input = {} }) {
      if (token) return this.getToken ? this.getToken() : this.#fetchToken();
      if (page) {
        const context = typeof this.context === 'function' ? await this.context() : this.context;
        const commands = Object.entries(this.commands ?? {}).map(([name, { description, parameters }]) => ({
          name,
          description,
          parameters,
        }));
        return {
          context: typeof context === 'string' ? context : JSON.stringify(context),
          commands: JSON.stringify(commands),
        };
      }
      if (!Object.hasOwn(this.commands ?? {}, run)) throw new Error(`The page no longer has the command ${run}.`);
      const result = (await this.commands[run].run(input)) ?? 'Done.';
      return typeof result === 'string' ? result || 'Done.' : JSON.stringify(result);
    }

    async #fetchToken() {
      const url = this.getAttribute('token-url');
      if (!url) throw new Error('<dispatchd-chat> needs `token-url` or `getToken`.');
      const response = await fetch(url, { cache: 'no-store' });
      if (!response.ok) throw new Error(`${url} gave no token: it answered ${response.status}.`);
      return response.text();
    }
  }

  customElements.define('dispatchd-chat', Chat);
})();
