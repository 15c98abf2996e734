import { type ApiCall, formFields } from "../api/call.ts";
import { literal, type SnippetOptions, type Syntax, stringLiteral } from "./literal.ts";

const TYPESCRIPT: Syntax = {
  indent: "  ",
  key(name) {
    // Unless it is computed, this key sets the object's prototype.
    if (name === "__proto__") return '["__proto__"]';
    return /^[a-z_]\w*$/i.test(name) ? name : stringLiteral(name);
  },
};

export function typescriptOf(call: ApiCall, { origin, needsKey, output }: SnippetOptions): string {
  const { method = "POST", path, body, file } = call;
  const json = body && !file ? `JSON.stringify(${literal(body, TYPESCRIPT, "  ")})` : undefined;
  const imports = [file && "readFile", output && "writeFile"].filter(Boolean);
  const headers = [
    json && '"Content-Type": "application/json"',
    needsKey && `Authorization: \`Bearer \${process.env.KEY}\``,
  ].filter(Boolean);
  const lines = [
    imports.length > 0 && `import { ${imports.join(", ")} } from "node:fs/promises";\n`,
    file && formOf(body, stringLiteral(file.name)),
    `const response = await fetch(${stringLiteral(origin + path)}, {`,
    `  method: "${method}",`,
    headers.length > 0 && `  headers: { ${headers.join(", ")} },`,
    (file || json) && `  body: ${json ?? "form"},`,
    "});",
    "if (!response.ok) throw new Error(await response.text());",
    output
      ? `await writeFile(${stringLiteral(output)}, Buffer.from(await response.arrayBuffer()));`
      : "console.dir(await response.json(), { depth: null });",
  ];
  return `${lines.filter(Boolean).join("\n")}\n`;
}

function formOf(body: object | undefined, fileName: string): string {
  return [
    "const form = new FormData();",
    ...formFields(body).map((field) => `form.set(${field.map(stringLiteral).join(", ")});`),
    `form.set("file", new Blob([await readFile(${fileName})]), ${fileName});\n`,
  ].join("\n");
}
