// Trying an app's expressions, as edited here, on its source's latest messages.

import { h, patch } from "../dom.js";
import { payloadBlock, preview } from "../payload.js";
import {
  badge,
  button,
  card,
  codeInput,
  empty,
  expandable,
  facts,
  field,
  form,
  problem,
  route,
} from "../widgets.js";

/** @import { Visit } from "../main.js" */
/** @import { Formatter, Sample } from "../replies.js" */

const KEYS = /** @type {const} */ (["when", "channel", "format"]);
const PLACEHOLDERS = { when: "Every message", channel: "", format: "The payload, untouched" };
const OUTCOMES = /** @type {const} */ ({
  routed: { label: "Routed", tone: "good" },
  filtered: { label: "Filtered", tone: "" },
  failed: { label: "Failed", tone: "bad" },
});

/** @param {Visit} visit */
export function trial({ api, monitor, options }) {
  const choices = startingPoints(monitor.pipeline);
  const chosen = choices.find(({ name }) => name === options.get("app")) ?? choices.at(0);
  if (!chosen)
    return [card("Results", null, empty("Expressions need a source, and the config has none."))];

  const { name, formatter } = chosen;
  const picker = h(
    "select",
    { change: () => location.assign(route("try", { app: picker.value })) },
    ...choices.map((each) => new Option(each.name, each.name, false, each.name === name)),
  );
  const editors = KEYS.map((key) => {
    const attributes = { rows: 3, placeholder: PLACEHOLDERS[key], required: key === "channel" };
    return { key, input: codeInput("textarea", formatter[key] ?? "", attributes) };
  });
  const [summary, results] = [h("div", { class: "inline" }), h("div", { class: "rows samples" })];

  const run = async () => {
    const expressions = editors.map(({ key, input }) => [key, input.value.trim() || null]);
    try {
      const request = { source: formatter.source, ...Object.fromEntries(expressions) };
      /** @type {{ samples: Sample[] }} */
      const { samples } = await api.post("console/trial", request);
      patch(summary, ...totals(samples));
      results.replaceChildren(...samples.map(sampleRow));
      if (!samples.length) results.append(empty(`${formatter.source} has no message yet.`));
    } catch (error) {
      patch(summary);
      results.replaceChildren(problem(error));
    }
  };
  const reset = () => {
    for (const { key, input } of editors) input.value = formatter[key] ?? "";
    editor.requestSubmit();
  };
  const editor = form(
    "stack padded",
    run,
    field("App", picker),
    ...editors.map(({ key, input }) => field(key, input)),
    h("div", { class: "inline" }, h("button", { class: "solid" }, "Run"), button("Reset", reset)),
    h("small", {}, "Ctrl+Enter runs. Nothing is published, and the config stays as it is."),
  );
  editor.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
    if (key === "Enter" && (ctrlKey || metaKey)) editor.requestSubmit();
  });
  run();
  const outcome = card(`Latest from ${formatter.source}`, summary, results);
  return [h("div", { class: "split reversed" }, card("jq", null, editor), outcome)];
}

/**
 * Each app that has expressions, then a blank one for each source.
 * @param {import("../replies.js").Pipeline} pipeline
 * @returns {{ name: string, formatter: Formatter }[]}
 */
function startingPoints({ apps, sources }) {
  return [
    ...apps.flatMap(({ name, formatter }) => (formatter ? { name, formatter } : [])),
    ...sources.map(({ name }) => ({
      name: `A new app on ${name}`,
      formatter: { source: name, when: null, channel: '"all"', format: null },
    })),
  ];
}

/** @param {Sample[]} samples */
function totals(samples) {
  return Object.entries(OUTCOMES).map(([outcome, { tone }]) => {
    const { length } = samples.filter((sample) => sample.outcome === outcome);
    return length > 0 && badge(`${length} ${outcome}`, tone);
  });
}

/** @param {Sample} sample */
function sampleRow(sample) {
  const { label, tone } = OUTCOMES[sample.outcome];
  const routed = sample.outcome === "routed" ? sample : undefined;
  const reason = sample.outcome === "failed" && sample.reason;
  const result = h(
    "div",
    { class: "result" },
    routed && h("code", { class: "name" }, `→ ${routed.channel}`),
    routed?.output && preview(routed.output),
    reason && h("span", { class: "reason" }, reason),
  );
  return expandable([badge(label, tone), h("div", {}, preview(sample.input), result)], () => [
    facts({
      Partition: String(sample.partition),
      Offset: String(sample.offset),
      Channel: routed?.channel,
      Reason: reason,
    }),
    payloadBlock("Input", sample.input),
    sample.meta && payloadBlock("$meta", sample.meta),
    routed?.output && payloadBlock("Output", routed.output),
  ]);
}
