import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/", ".services/", "**/data/"] },
  js.configs.recommended,
  {
    linterOptions: { reportUnusedDisableDirectives: "error" },
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: ["error", "always", { null: "ignore" }],
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-new-func": "error",
      "no-var": "error",
      "prefer-const": "error",
      // Payloads and names come from strangers, so no page turns a string into markup.
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"].map(
          (property) => ({ property, message: "Build elements, and set their textContent." }),
        ),
        { object: "document", property: "write" },
      ],
    },
  },
  {
    // Tests keep the browser's globals too, for the functions that they run in a page.
    files: ["*.js", "tests/**", "clients/js/test/**"],
    languageOptions: { globals: globals.node },
  },
  { files: ["crates/lab/peers/bun.js"], languageOptions: { globals: globals.bunBuiltin } },
];
