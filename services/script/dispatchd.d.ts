// The types of a script action. `dispatchd schema script` prints this file.

// biome-ignore lint/suspicious/noExplicitAny: only a script's author knows its shape, as with JSON.parse
export type Json = any;

/** A script's default export. What it returns is the action's result, as JSON. */
export type Script<Input = Json> = (input: Input, ctx: Context) => unknown;

export interface User {
  email: string;
  org: string;
}

/** A call that fails rejects with an Error that also has a `code`. */
export interface Context {
  /** Whom the action runs for. */
  user: User;
  /** The same whenever this call is repeated, so it can be an idempotency key. */
  callId: string;
  /** Reaches the hosts in the action's `network`, whose headers are added on the way. */
  fetch(url: string, options?: FetchOptions): Promise<Reply>;
  /** On the app's database, with `:name` for each value. Gives rows, or `{ changed }`. */
  sql(sql: string, values?: Record<string, unknown>): Promise<Json>;
  /** Calls another action of the app, as the same person. */
  action(name: string, input?: Record<string, unknown>): Promise<Json>;
  /** The person's access token. If they have none, the script ends here, and runs again from its start once they have signed in. */
  getToken(connection: string): Promise<string>;
  /** Says that the token was refused. The script ends here, and runs again from its start with a new one. */
  requireAuth(connection: string): Promise<never>;
  sleep(ms: number): Promise<void>;
  /** The conversation's sandbox. A call with no conversation gets an empty one. */
  sandbox: Sandbox;
}

export interface FetchOptions {
  /** The default is GET, or with a body POST. */
  method?: string;
  headers?: Record<string, string>;
  /** Added to the URL's query. A list repeats its name. */
  query?: Record<string, unknown>;
  /** Text is sent as it is, and anything else as JSON. */
  body?: unknown;
}

export interface Reply {
  /** After any redirects. */
  url: string;
  status: number;
  ok: boolean;
  headers: { get(name: string): string | null };
  text(): Promise<string>;
  json(): Promise<Json>;
}

export interface Sandbox {
  run(command: string): Promise<{ status: number; output: string }>;
  read(path: string): Promise<string>;
  write(path: string, content: string): Promise<void>;
  /** Holds until it is set again. `null` brings the app's own back. */
  setNetworkPolicy(policy: 'deny' | { allow: string | string[] } | null): Promise<void>;
}
