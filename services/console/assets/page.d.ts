// The types of `/assets/page.js`, the module for an app's pages.

/** What has changed. It names the thing, and never holds its data. */
export interface Change {
  version: number;
  /** `*` comes with the type `reset`, after which anything may have changed. */
  source: 'action' | 'app-state' | 'approvals' | '*';
  type: 'change' | 'delete' | 'reset';
  app?: string;
  /** The action's name, or the key of the state. */
  key?: string;
}

/** What a call rejects with. */
export class Refusal extends Error {
  code: string;
}

/** The call has not run yet. It will once a person has approved it. */
export class PendingApproval extends Error {
  approval: { id: string; app: string; action: string; input: unknown };
}

/** Calls one of the app's actions as the person. */
export function action<Result = unknown>(name: string, input?: object): Promise<Result>;

/**
 * Calls an action now, and again whenever one of the app's actions has changed something. Gives the function that stops it.
 * Use it only with a `readOnly` action, and it refuses any other.
 */
export function live<Result = unknown>(
  name: string,
  input: object,
  show: (result: Result) => void,
  fail?: (error: unknown) => void,
): () => void;

/** The person's own values in this app, which its agent sees with `view-screen`. */
export const state: {
  /** `null` if it is not set. */
  get<Value = unknown>(key: string): Promise<Value | null>;
  /** `null` deletes it. */
  set(key: string, value: unknown): Promise<void>;
  /** Shows it now and after each change. Gives the function that stops it. */
  watch<Value = unknown>(key: string, show: (value: Value | null) => void): () => void;
};

/** Hears each change in this app. Gives the function that stops it. */
export function onChange(hear: (change: Change) => void): () => void;

/** Adds to what the agent is told of this page, such as what is selected. */
export function setNavigation(details: object): void;

/** Puts a message in the chat beside the page. The agent also gets `context`. Unless `submit` is false, it is sent. */
export function sendToAgentChat(chat: string | { message: string; context?: string | object; submit?: boolean }): void;
