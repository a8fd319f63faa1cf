import assert from "node:assert/strict";
import { test } from "node:test";

import { rig } from "./fakes.js";

const withoutRef = (request) => ({ ...request, ref: undefined });

test("a publish is retried unchanged, and the channel's next one waits for it", async (t) => {
  const { client, accept, pass } = rig(t, { token: "t" });
  const payload = { n: 1 };
  const published = Promise.all([client.publish("a:b", payload), client.publish("a:b", { n: 2 })]);
  payload.n = 9;
  const lost = await accept();
  await lost.end(1006);
  const socket = await accept();
  await socket.reply("publish", { op: "error", code: "rate_limited", retry: true });
  await pass(500);
  const tries = [...lost.all("publish"), ...socket.all("publish")].map(withoutRef);
  assert.deepEqual(tries[0].data, { n: 1 });
  assert.deepEqual(tries, Array(3).fill(tries[0]));

  await socket.reply("publish", { op: "ok", p: 0, o: 7 });
  assert.notEqual(socket.last("publish").id, tries[0].id);
  await socket.reply("publish", { op: "ok", p: 0, o: 8 });
  assert.deepEqual(await published, [
    { p: 0, o: 7 },
    { p: 0, o: 8 },
  ]);
});

test("one that is refused, too large or aborted does not hold up the next", async (t) => {
  const { client, accept } = rig(t, { token: "t" });
  const abort = new AbortController();
  const rejected = [
    assert.rejects(client.publish("a:b", 1), { code: "forbidden" }),
    assert.rejects(client.publish("a:b", "é".repeat(600_000)), { code: "too_large" }),
    assert.rejects(client.publish("a:b", 3, { signal: abort.signal }), { name: "AbortError" }),
    assert.rejects(client.publish("a:b", undefined), TypeError),
  ];
  const last = client.publish("a:b", Uint8Array.of(255, 0));
  const socket = await accept();
  abort.abort();
  await socket.reply("publish", { op: "error", code: "forbidden", message: "no" });
  await Promise.all(rejected);
  assert.deepEqual(
    socket.all("publish").map(({ data, b64 }) => data ?? b64),
    [1, "/wA="],
  );
  await socket.reply("publish", { op: "ok", p: 0, o: 0 });
  await last;
});

test("at most 1,000 wait, and closing rejects them", async (t) => {
  const { client } = rig(t);
  const waiting = Array.from({ length: 1000 }, (_, n) => client.publish("a:b", n));
  await assert.rejects(client.publish("a:c", 0), { code: "too_many" });
  client.close();
  await Promise.all(waiting.map((promise) => assert.rejects(promise, { code: "closed" })));
});
