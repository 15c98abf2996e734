// Writes a request's values as source code, in which whatever the user typed stays data.

export interface SnippetOptions {
  origin: string;
  /** The code reads the variable KEY, and never holds the key itself. */
  needsKey: boolean;
  /** The file that the reply goes to. */
  output?: string;
}

/** A terminal or an editor would act on these characters, or hide or reorder the text around them. */
export const UNPRINTABLE = /[\p{Cc}\u061c\u200b-\u200f\u2028-\u202e\u2066-\u2069\ufeff]/gu;

/** A string as JSON, Python and TypeScript all read it. */
export function stringLiteral(text: string): string {
  const escaped = (character: string) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(text).replace(UNPRINTABLE, escaped);
}

export interface Syntax {
  indent: string;
  /** Spells a number, a boolean or null. */
  constant?(value: unknown): string;
  key?(name: string): string;
}

/** A JSON value, with one member on each line. */
export function literal(value: unknown, syntax: Syntax, margin = ""): string {
  const { indent, constant = JSON.stringify, key = stringLiteral } = syntax;
  if (typeof value === "string") return stringLiteral(value);
  if (typeof value !== "object" || value === null) return constant(value);

  const inner = margin + indent;
  const isList = Array.isArray(value);
  const members = Object.entries(value)
    .filter(([, member]) => member !== undefined)
    .map(([name, member]) => `${inner}${isList ? "" : `${key(name)}: `}${literal(member, syntax, inner)}`);
  const lines = members.length === 0 ? "" : `\n${members.join(",\n")}\n${margin}`;
  return isList ? `[${lines}]` : `{${lines}}`;
}
