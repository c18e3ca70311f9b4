// Calls to the server. Paths are relative, so the dashboard also works under a proxy's prefix.

const TOKEN_KEY = "birchstream-token";

export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;

/** The answer's JSON. Throws a `Refusal` with the server's reason, or with status 0 if there is no answer. */
export async function call(path, { method = "GET", body, token = sessionStorage.getItem(TOKEN_KEY) } = {}) {
  const headers = {
    ...(token && { Authorization: `Bearer ${token}` }),
    ...(body && { "Content-Type": "application/json" }),
  };
  const unanswered = () => Promise.reject(new Refusal(0, "The server does not answer. The page keeps trying."));
  const request = { method, headers, body: body && JSON.stringify(body), cache: "no-store" };
  const response = await fetch(path, request).catch(unanswered);
  if (response.ok) return response.json().catch(unanswered);
  const problem = await response.json().catch(() => ({}));
  throw new Refusal(response.status, problem.detail ?? `The server answered with status ${response.status}.`);
}

export const hasAccess = async () => (await call("access")).granted;

/** Keep the token for this tab, if it is the server's. */
export async function signIn(token) {
  const granted = /^[ -~]+$/.test(token) && (await call("access", { token })).granted;
  if (granted) sessionStorage.setItem(TOKEN_KEY, token);
  return granted;
}

/** Runs `work` about once a second while the tab is in view, and more seldom if it is slow. */
export class Poller {
  #wake = () => {};
  #isDue = false;

  constructor(work) {
    document.addEventListener("visibilitychange", () => this.now());
    this.#run(work);
  }

  now() {
    this.#isDue = true;
    this.#wake();
  }

  async #run(work) {
    for (;;) {
      const started = performance.now();
      this.#isDue = false;
      if (!document.hidden) await work().catch(reportError);
      const spent = performance.now() - started;
      if (this.#isDue) continue;
      await new Promise((resolve) => {
        this.#wake = resolve;
        setTimeout(resolve, Math.max(1000 - spent, Math.min(spent, 10_000)));
      });
    }
  }
}
