import assert from "node:assert/strict";
import { test } from "node:test";

import { Fanwire } from "../src/index.js";
import { HEARTBEAT_MS, jwt, rig, settle } from "./fakes.js";

function started(t, options) {
  const parts = rig(t, options);
  const states = [];
  parts.client.on("state", ({ state }) => states.push(state));
  parts.client.on("notice", () => {});
  return { ...parts, states };
}

for (const code of [1000, 1001, 1005, 1006, 4000, 4001, 4004, 4499]) {
  test(`close code ${code} is followed by a reconnect`, async (t) => {
    const { accept, states } = started(t);
    await (await accept()).end(code);
    await accept();
    assert.deepEqual(states, ["connecting", "connected", "reconnecting", "connected"]);
  });
}

for (const code of [1002, 1009, 4500, 4502, 4999, 4002, 4005]) {
  test(`close code ${code} stops a client with a fixed token`, async (t) => {
    const { client, accept, sockets, pass } = started(t, { token: "t" });
    const waiting = [client.subscribe("a:b").ready, client.publish("a:b", 1)];
    const rejected = waiting.map((promise) => assert.rejects(promise, { code }));
    await (await accept()).end(code);
    await Promise.all(rejected);
    await pass(20_000);
    assert.equal(client.state, "closed");
    assert.equal(sockets.length, 1);
    assert.throws(() => client.subscribe("a:b"), { code });
  });
}

test("the backoff is a random share of a ceiling that doubles up to 15 s", async (t) => {
  const { sockets, pass } = started(t);
  t.mock.method(Math, "random", () => 0.5);
  await settle();
  const delays = [];
  while (delays.length < 8) {
    const since = Date.now();
    await sockets.at(-1).end(1006);
    while (sockets.at(-1).isClosed) await pass(250);
    delays.push(Date.now() - since);
  }
  assert.deepEqual(delays, [250, 500, 1000, 2000, 4000, 7500, 7500, 7500]);
});

test("a ping is answered, and two missing ones end the socket", async (t) => {
  const { accept, pass } = started(t);
  const socket = await accept();
  await pass(HEARTBEAT_MS);
  await socket.push({ op: "ping" });
  assert.equal(socket.all("pong").length, 1);
  await pass(2 * HEARTBEAT_MS);
  assert.ok(!socket.isClosed);
  await pass(1000);
  assert.ok(socket.isClosed);
});

test("`online` cuts a backoff short, and tests an open socket", async (t) => {
  const page = new EventTarget();
  globalThis.addEventListener = page.addEventListener.bind(page);
  t.after(() => delete globalThis.addEventListener);
  const { accept, sockets, pass } = started(t);
  await (await accept()).end(1006);
  page.dispatchEvent(new Event("online"));
  await settle();
  assert.equal(sockets.length, 2);

  const socket = await accept();
  page.dispatchEvent(new Event("online"));
  await socket.reply("credit", { op: "error", code: "not_found" });
  await pass(10_000);
  assert.ok(!socket.isClosed);
  page.dispatchEvent(new Event("visibilitychange"));
  await pass(6000);
  assert.ok(socket.isClosed);
});

test("a jump of the clock is taken for sleep, and the socket is tested", async (t) => {
  const { accept, pass } = started(t);
  const socket = await accept();
  const { now } = Date;
  t.mock.method(Date, "now", () => now() + 3_600_000);
  await pass(1000);
  assert.deepEqual([socket.all("credit").length, socket.isClosed], [1, false]);
  await pass(6000);
  assert.ok(socket.isClosed);
});

test("a token is refreshed in place by the server's clock, though getToken fails once", async (t) => {
  const serverMs = 1_000_000;
  const answers = [jwt(serverMs + 9000), new Error("down"), jwt(serverMs + 99_000)];
  const [first, , second] = answers;
  const getToken = async () => {
    const answer = answers.shift();
    if (answer instanceof Error) throw answer;
    return answer;
  };
  const { accept, pass } = started(t, { getToken });
  const socket = await accept({ time_ms: serverMs });
  assert.equal(socket.last("hello").token, first);
  await pass(5750);
  assert.equal(answers.length, 2);
  await pass(2500);
  assert.deepEqual([socket.last("refresh").token, socket.isClosed], [second, false]);
});

test("a reconnect reuses the token, unless the edge has asked for a new one", async (t) => {
  let calls = 0;
  const { accept } = started(t, { getToken: () => `token ${++calls}` });
  const used = [];
  for (const code of [1006, 4002, 4005, 1006]) {
    const socket = await accept();
    used.push(socket.last("hello").token);
    await socket.end(code);
  }
  assert.deepEqual(used, ["token 1", "token 1", "token 2", "token 3"]);
});

test("a getToken that never answers is asked again", async (t) => {
  let calls = 0;
  const { pass, sockets } = started(t, { getToken: () => (calls++ ? "t" : new Promise(() => {})) });
  await pass(17_000);
  assert.equal(sockets.length, 1);
});

test("the edge's address may be written in several ways", async (t) => {
  const urls = [];
  function WebSocket(url) {
    urls.push(url);
    this.close = () => {};
  }
  for (const url of ["https://a.test", "wss://a.test/ws", "http://a.test:1/live/"]) {
    const client = new Fanwire(url, { WebSocket });
    t.after(() => client.close());
    client.subscribe("a:b");
  }
  await settle();
  assert.deepEqual(urls, ["wss://a.test/ws", "wss://a.test/ws", "ws://a.test:1/live/ws"]);
  assert.throws(() => new Fanwire("localhost:8080"), /not an http/);
});

test("with no WebSocket, the error says what to do", () => {
  delete globalThis.WebSocket;
  assert.throws(() => new Fanwire("http://a.test").subscribe("a:b"), /"ws" package/);
});
