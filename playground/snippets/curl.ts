import { type ApiCall, formFields } from "../api/call.ts";
import { literal, type SnippetOptions, UNPRINTABLE } from "./literal.ts";

export function curlOf(call: ApiCall, { origin, needsKey, output }: SnippetOptions): string {
  const { method = "POST", path, body } = call;
  const isImplied = method === (body ? "POST" : "GET");
  const lines = [
    `curl ${isImplied ? "" : `-X ${method} `}${quoted(origin + path)}`,
    ...(needsKey ? ['-H "Authorization: Bearer $KEY"'] : []),
    ...(output ? [`--output ${quoted(output)}`] : []),
    ...bodyOptions(call),
  ];
  return `${lines.join(" \\\n  ")}\n`;
}

function bodyOptions({ body, file }: ApiCall): string[] {
  if (file) {
    // -F would read a value that begins with @ or < as a file's name, and an unquoted name would end at ; or a comma.
    const fields = formFields(body).map(([name, value]) => `--form-string ${quoted(`${name}=${value}`)}`);
    return [...fields, `-F ${quoted(`file=@"./${file.name.replace(/["\\]/g, "\\$&")}"`)}`];
  }
  if (!body) return [];
  // A shell expands nothing in a quoted here-document, which may also be larger than an argument.
  // No line of JSON can end it, since a string's line breaks are escaped.
  return ["-H 'Content-Type: application/json'", `--data-binary @- <<'JSON'\n${literal(body, { indent: "  " })}\nJSON`];
}

function quoted(word: string): string {
  const asBytes = (character: string) => `'$'${encodeURIComponent(character).replaceAll("%", "\\x")}''`;
  return `'${word.replaceAll("'", "'\\''").replace(UNPRINTABLE, asBytes)}'`;
}
