// Requests to the page's server.

import { remembered } from "./frame.js";

let key = remembered("key"); // the key of `towline ui`, or a pasted token; storage belongs to one port, unlike a cookie
let offered = remembered("offered");
let namespace;

export const hasKey = () => Boolean(key);

export function setKey(value) {
  key = remembered("key", value);
}

/** The key in a link. It is taken only if the server asks for one, so no link signs a viewer in to the shared page. */
export function offerKey(value) {
  offered = remembered("offered", value);
}

/** For the shared page, whose every request names one. */
export function setNamespace(name) {
  namespace = name;
}

export function query(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value != null)).toString();
  return text && `?${text}`;
}

async function request(path, values, method, body) {
  const sent = key;
  const headers = { Accept: "application/json", "X-Requested-With": "XMLHttpRequest", ...(key && { Authorization: `Bearer ${key}` }) };
  let response;
  try {
    response = await fetch(`/api/${path}${query({ namespace, ...values })}`, { method, headers, body: JSON.stringify(body), redirect: "manual" });
  } catch {
    throw new Error("The page's server does not answer. Is it still running?");
  }
  if (response.ok) return response;
  const isFromProxy = response.type === "opaqueredirect" || response.status === 401;
  const unexplained = isFromProxy ? { error: "Your session has ended.", needs: "login" } : { error: "The page's server has failed; its log says why." };
  const { error, needs } = await response.json().then((answer) => (answer.error ? answer : unexplained), () => unexplained);
  if (needs === "key" && offered && offered !== sent) {
    setKey(offered);
    return request(path, values, method, body);
  }
  const failure = Object.assign(new Error(error), { status: response.status, needs });
  if (needs) dispatchEvent(new CustomEvent("signedout", { detail: failure }));
  throw failure;
}

export const call = async (path, values = {}, method = "GET", body = undefined) => (await request(path, values, method, body)).json();

/** Saves an answer as a file. A plain link could not send the key. */
export async function download(path, values, name) {
  const href = URL.createObjectURL(await (await request(path, values, "GET")).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
