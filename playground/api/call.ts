/** A request, which is both sent and shown as code. */
export interface ApiCall {
  /** POST by default. */
  method?: "GET" | "POST" | "DELETE";
  path: string;
  body?: object;
  /** With a file to upload, the body is sent as a form. */
  file?: File;
}

export function formFields(body: object = {}): [string, string][] {
  return Object.entries(body)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => [name, String(value)]);
}

export function withFields(call: ApiCall, fields: object | undefined): ApiCall {
  return { ...call, body: { ...call.body, ...fields } };
}
