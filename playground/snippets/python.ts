import { type ApiCall, formFields } from "../api/call.ts";
import { literal, type SnippetOptions, type Syntax, stringLiteral } from "./literal.ts";

const CONSTANTS: Record<string, string> = { true: "True", false: "False", null: "None" };

const PYTHON: Syntax = {
  indent: "    ",
  constant: (value) => CONSTANTS[JSON.stringify(value)] ?? JSON.stringify(value),
};

export function pythonOf(call: ApiCall, { origin, needsKey, output }: SnippetOptions): string {
  const { method = "POST", path } = call;
  const headers = needsKey ? [`headers={"Authorization": "Bearer " + os.environ["KEY"]}`] : [];
  const options = [stringLiteral(origin + path), ...headers, ...bodyOptions(call)];
  const lines = [
    ...(needsKey ? ["import os"] : []),
    "import requests",
    "",
    `response = requests.${method.toLowerCase()}(`,
    ...options.map((option) => `    ${option},`),
    ")",
    "if not response.ok:",
    "    raise RuntimeError(response.text)",
    ...(output
      ? [`with open(${stringLiteral(output)}, "wb") as file:`, "    file.write(response.content)"]
      : ["print(response.json())"]),
  ];
  return `${lines.join("\n")}\n`;
}

function bodyOptions({ body, file }: ApiCall): string[] {
  if (!file) return body ? [`json=${literal(body, PYTHON, PYTHON.indent)}`] : [];
  const fields = literal(Object.fromEntries(formFields(body)), PYTHON, PYTHON.indent);
  return [`data=${fields}`, `files={"file": open(${stringLiteral(file.name)}, "rb")}`];
}
