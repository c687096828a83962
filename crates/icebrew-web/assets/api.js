import { address, html } from "./dom.js";

async function request(parts, options, { headers, ...init } = {}) {
  const token = sessionStorage.getItem("token");
  if (token) headers = { ...headers, authorization: `Bearer ${token.replace(/[^!-~]/g, "?")}` };
  const answer = await fetch(`api/${address(parts, options)}`, { ...init, headers }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (answer.ok) return answer;
  const { error = answer.statusText } = await answer.json().catch(() => ({}));
  throw Object.assign(new Error(error), { status: answer.status });
}

/** Whole numbers that a double would round stay text. The test spares most answers the slow reviver. */
async function decode(answer) {
  const exact = (_, value, { source } = {}) => (/^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? source : value);
  const text = await answer.text();
  return JSON.parse(text, /[:,[]-?(\d{17}|9\d{15})/.test(text) ? exact : undefined);
}

/** Waits until the server has read the project lately. */
export const fresh = async (parts, options) => decode(await request(parts, options));

/** Takes the project as the server last read it, at once. */
export const quick = async (parts, options) =>
  decode(await request(parts, options, { headers: { "cache-control": "max-stale" } }));

export async function post(parts, body, options) {
  const headers = { "content-type": "application/json", "cache-control": "max-stale" };
  return decode(await request(parts, options, { method: "POST", headers, body: JSON.stringify(body) }));
}

/** A plain link could not bring the token. */
export async function download(parts, options, name) {
  const href = URL.createObjectURL(await (await request(parts, options)).blob());
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
