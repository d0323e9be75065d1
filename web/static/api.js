// Every request that a page makes.

let token = document.querySelector("meta[name=csrf-token]").content;

export class Refusal extends Error {
  constructor(message, field) {
    super(message);
    this.field = field;
  }
}

/** What a page says of this is taken back once the daemon answers again. */
export class NoAnswer extends Refusal {
  constructor() {
    super("Rockling is not answering. Try again shortly.");
  }
}

// What a reverse proxy answers for a daemon that is away.
const GATEWAY_STATUSES = [502, 503, 504];

/** The response, if it is a success. `body` is a Blob or a form, or becomes JSON. */
export async function send(method, url, body, signal) {
  const sent = token;
  const headers = { "X-CSRF-Token": token, "X-Rockling-Wording": "panel" };
  const isJson = body !== undefined && !(body instanceof Blob || body instanceof FormData);
  if (isJson) headers["Content-Type"] = "application/json";
  const request = { method, headers, body: isJson ? JSON.stringify(body) : body, signal };
  const response = await fetch(url, request).catch((error) => {
    throw signal?.aborted ? error : new NoAnswer();
  });
  if (response.ok) return response;
  if (token && [401, 403].includes(response.status)) {
    await checkLogin();
    if (token !== sent) return send(method, url, body, signal);
  }
  const { error } = await response.json().catch(() => ({}));
  if (!error && GATEWAY_STATUSES.includes(response.status)) throw new NoAnswer();
  const message = error?.message ?? error ?? `The answer was HTTP ${response.status}.`;
  throw new Refusal(message, error?.param);
}

/** For example `api("PUT /active", {model})`. */
export async function api(route, body) {
  const [method, path] = route.split(" ");
  const response = await send(method, `/admin/api${path}`, body);
  const answer = response.status === 204 ? null : await response.json();
  token = answer?.csrf_token ?? token; // A new password brings a new login.
  return answer;
}

/** Follows a login that another tab has renewed or ended. False if the daemon did not answer. */
export async function checkLogin() {
  const login = await fetch("/admin/api/login").then((it) => it.json()).catch(() => null);
  if (login?.logged_in) token = login.csrf_token;
  else if (login) location.reload();
  return Boolean(login);
}
