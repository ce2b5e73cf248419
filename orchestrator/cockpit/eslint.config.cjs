// CommonJS, because only `require` looks in NODE_PATH.
const js = require("@eslint/js");
const globals = require("globals");

/** Each of these turns text into markup. The page's policy refuses them too. */
const SINKS = ["innerHTML", "outerHTML", "insertAdjacentHTML", "srcdoc", "setHTMLUnsafe"];

module.exports = [
  js.configs.recommended,
  { rules: { eqeqeq: ["error", "smart"], "no-eval": "error", "no-var": "error", "prefer-const": "error" } },
  {
    files: ["web/**"],
    languageOptions: { globals: globals.browser },
    rules: { "no-restricted-properties": ["error", ...SINKS.map((property) => ({ property }))] },
  },
  { files: ["test/**", "*.cjs"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
