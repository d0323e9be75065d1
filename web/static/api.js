// Every request that a page makes.

let token = document.querySelector("meta[name=csrf-token]").content;

export class Refusal extends Error {
  constructor(message, field) {
    super(message);
    this.field = field;
  }
}

/** The response, if it is a success. `body` is a Blob or a form, or becomes JSON. */
export async function send(method, url, body, signal) {
  const headers = { "X-CSRF-Token": token };
  if (body !== undefined && !(body instanceof Blob || body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const response = await fetch(url, { method, headers, body, signal }).catch((error) => {
    throw signal?.aborted ? error : new Refusal("Rockling is not answering. Try again shortly.");
  });
  if (response.ok) return response;
  if (response.status === 401 && token) location.reload(); // The login has ended.
  const { error } = await response.json().catch(() => ({}));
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
