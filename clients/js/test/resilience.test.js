import assert from "node:assert/strict";
import { test } from "node:test";

import { at, message, rig, settle } from "./fakes.js";

const subscribed = { op: "subscribed", sub: 1, cursor: at(0) };

test("a reviver that throws costs neither the message nor its credit", async (t) => {
  const reported = [];
  t.mock.method(globalThis, "queueMicrotask", (task) => {
    Promise.resolve()
      .then(task)
      .catch((error) => reported.push(error));
  });
  const reviver = (key, value) => (key === "data" ? assert.fail("no") : value);
  const { client, accept } = rig(t, { credit: 2, reviver });
  const seen = [];
  client.subscribe("a:**", ({ data }) => void seen.push(data));
  const socket = await accept();
  await socket.reply("subscribe", subscribed);
  await socket.push(message(0), message(1));
  assert.deepEqual(seen, [0, 1]);
  assert.equal(socket.all("credit").length, 2);
  assert.equal(reported.length, 2);
});

test("a callback's promise is awaited, whatever its class", async (t) => {
  const { client, accept } = rig(t);
  const finishers = [];
  client.subscribe("a:**", () => ({ then: (resolve) => finishers.push(resolve) }));
  const socket = await accept();
  await socket.reply("subscribe", subscribed);
  await socket.push(message(0), message(1));
  assert.equal(finishers.length, 1);
  finishers[0]();
  await settle();
  assert.equal(finishers.length, 2);
});

test("an extra socket's failed attempt is told", async (t) => {
  const { client, sockets, accept } = rig(t);
  client.subscribe("a:**", () => {});
  await (await accept()).reply("subscribe", subscribed);
  const told = [];
  client.on("state", ({ state, error }) => told.push([state, error?.code]));
  client.subscribe("a:**", { last: 5 }, () => {});
  await settle();
  await sockets[1].end(4007);
  assert.deepEqual(told, [["connected", 4007]]);
});
