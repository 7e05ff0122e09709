// The types of `/assets/embed.js`, which defines <dispatchd-chat>.

/** Something that the agent may have the page do. */
export interface Command {
  /** The model chooses by it. */
  description: string;
  /** The JSON Schema of the input, which is an object. The default has no fields. */
  parameters?: object;
  /** The input is a model's, and has not been checked. The agent is told what this gives or throws. */
  run(input: object): unknown;
}

/** Its attributes are `app`, `server`, `token-url`, `mode`, `open` and `label`. It fires `dispatchd-error` when the chat cannot start. */
export interface DispatchdChat extends HTMLElement {
  /** In place of `token-url`. It is called again before each token ends. */
  getToken?: () => string | Promise<string>;
  /** What the agent is told of the page, with each message. */
  context?: string | object | (() => unknown);
  /** By name. */
  commands: Record<string, Command>;
  /** Opens the chat and puts a message in it. Unless `submit` is false, it is sent. */
  send(message: string, options?: { submit?: boolean }): Promise<void>;
}

declare global {
  interface HTMLElementTagNameMap {
    'dispatchd-chat': DispatchdChat;
  }
}
