import { type Field, MAX_TOKENS, SAMPLING_FIELDS } from "../../api/fields.ts";

const EXAMPLE_TOOL = {
  name: "get_weather",
  description: "The weather in a city now.",
  parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
};

const EXAMPLE_SCHEMA = {
  type: "object",
  properties: { answer: { type: "string" }, is_certain: { type: "boolean" } },
  required: ["answer", "is_certain"],
};

/** Takes OpenAI's list of tools, or the functions alone, or just one. */
function toolsOf(json: object): unknown[] {
  return [json].flat().map((tool) => ("function" in Object(tool) ? tool : { type: "function", function: tool }));
}

/** Takes a schema, or OpenAI's whole `response_format`. */
function responseFormatOf(json: object): object {
  return "json_schema" in json ? json : { type: "json_schema", json_schema: { name: "answer", schema: json } };
}

export const CHAT_FIELDS: Field[] = [
  { name: "system", label: "System message", kind: "paragraph", placeholder: "How the model should behave" },
  MAX_TOKENS,
  ...SAMPLING_FIELDS,
  {
    name: "tools",
    label: "Tools",
    kind: "json",
    placeholder: "Functions that it may call, as JSON",
    example: [EXAMPLE_TOOL],
    toParam: toolsOf,
  },
  {
    name: "tool_choice",
    label: "Tool choice",
    kind: "select",
    options: { "": "The model decides", required: "Always call one" },
  },
  {
    name: "response_format",
    label: "Schema",
    kind: "json",
    placeholder: "A JSON schema for the answer",
    example: EXAMPLE_SCHEMA,
    toParam: responseFormatOf,
  },
  { name: "detail", label: "Picture detail", kind: "select", options: { "": "Full", low: "Low, which is faster" } },
];
