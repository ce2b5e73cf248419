import js from "@eslint/js";
import typescript from "typescript-eslint";

export default [
  { ignores: ["src/generated.ts", "dist", "tests/built", "*.js"] },
  js.configs.recommended,
  ...typescript.configs.recommendedTypeChecked,
  { languageOptions: { parserOptions: { projectService: true } }, rules: { eqeqeq: "error" } },
];
